import { isDrill, type Link } from "../cloud/index.js";
import { type CloudState, REPORT_LIMITS } from "../fleet-api/index.js";
import type { RecordTable } from "../storage/index.js";

const KEY = "changes";

export function cloudStateOf(link: Link): CloudState {
  const since = link.since.toISOString();
  if (link.state === "connecting") return { state: "offline", since, cause: "connecting" };
  return { state: link.state, since, cause: link.state === "offline" ? link.cause : "" };
}

/** The link's last changes. They are kept on disk, as an outage often includes a reboot. */
export class LinkHistory {
  changes: CloudState[] = [];

  constructor(private readonly table: Pick<RecordTable, "get" | "put">) {}

  async load(): Promise<void> {
    const stored = await this.table.get(KEY);
    if (stored) this.changes = JSON.parse(stored.value.toString());
  }

  async note(link: Link): Promise<void> {
    const last = this.changes.at(-1);
    if (link.state === "connecting" || (link.state === last?.state && isDrill(link) === (last.cause === "drill")))
      return;
    this.changes = [...this.changes, cloudStateOf(link)].slice(-REPORT_LIMITS.entries);
    await this.table.put(KEY, Buffer.from(JSON.stringify(this.changes)));
  }
}
