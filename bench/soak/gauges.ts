import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { type Hub, until } from "../../test/lab/index.js";
import { residentMb } from "../parts/measure.js";

const MB = 1e6;

/** A hub needs this environment for `liveBytes` to work. */
export const HEAP_REPORT_ENV = { NODE_OPTIONS: `--import ${new URL("report-heap.mjs", import.meta.url)}` };

export interface Gauge {
  name: string;
  read(hub: Hub): number | Promise<number>;
  /** The rise that still counts as level: a share of the value, and a fixed amount. */
  share: number;
  slack: number;
}

export const GAUGES: Gauge[] = [
  { name: "Resident memory, MB", read: ({ pid }) => residentMb(pid as number), share: 0.08, slack: 0 },
  { name: "Live heap and buffers, MB", read: async (hub) => (await liveBytes(hub)) / MB, share: 0.05, slack: 0 },
  { name: "Sockets and open files", read: ({ pid }) => readdirSync(`/proc/${pid}/fd`).length, share: 0, slack: 4 },
  // Each store's log grows by a few megabytes, and is then compacted.
  { name: "Disk, MB", read: (hub) => (bytesIn(hub.cacheDir) + bytesIn(hub.rootDir)) / MB, share: 0.1, slack: 2 },
  { name: "Views", read: (hub) => hub.metric("edgehub_cache_views"), share: 0.05, slack: 0 },
];

async function liveBytes(hub: Hub): Promise<number> {
  const last = () => [...hub.logs.matchAll(/live bytes (\d+)\n/g)].at(-1)?.[1];
  const before = last();
  hub.signal("SIGUSR2");
  return Number(await until(() => last() !== before && last(), "the hub to report its heap"));
}

function bytesIn(folder: string): number {
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  return names.reduce((sum, name) => sum + (statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0), 0);
}
