import { randomBytes } from "node:crypto";
import type { ClusterGuard } from "../../cache/index.js";
import type { RecordTable } from "../../storage/index.js";
import type { ClusterNames } from "./cluster-names.js";
import type { Head } from "./replica.js";

/** What this hub knew of restores when it last agreed with a view's copy. */
interface Agreement {
  /** The guard's, which moves with each reset of the cache. */
  voidUpTo: number;
  restored: string;
}

const TABLE_KEY = "agreements";
/** In place of a view's name: the agreement from when this hub first joined. A reset before that marks no copy. */
const AT_JOINING = "";

/**
 * Whether the disk and the pool are from one history. Versions cannot tell, as a cloud that was restored from a
 * backup gives the same ones out again. Either side may be the first to learn of a restore.
 */
export class RestoreEpoch {
  private agreements = new Map<string, Agreement>();

  constructor(
    private readonly guard: ClusterGuard,
    private readonly names: ClusterNames,
    private readonly table: RecordTable,
  ) {}

  async load(): Promise<void> {
    await Promise.all([this.guard.recall(), this.names.load()]);
    this.agreements = new Map(JSON.parse((await this.table.get(TABLE_KEY))?.value.toString() ?? "[]"));
    if (!this.agreements.has(AT_JOINING)) await this.save(AT_JOINING, { voidUpTo: this.guard.voidUpTo, restored: "" });
  }

  sharesHistory(view: string, head: Head): boolean {
    return this.names.matches(head) && !this.wasResetSince(view) && !this.hasNewEpoch(view, head);
  }

  /** Whether the copy tells of a restore that this hub has not dealt with. */
  hasNewEpoch(view: string, { restoreEpoch }: Head): boolean {
    return restoreEpoch !== "" && restoreEpoch !== this.agreements.get(view)?.restored;
  }

  /** For a leader: the mark that the copy must carry. `cloudVersion` was read after `head`. */
  epochFor(view: string, head: Head | undefined, cloudVersion: number): string {
    const isAheadOfCloud = head && this.names.matches(head) && cloudVersion > 0 && cloudVersion < head.checkpoint;
    return isAheadOfCloud || this.wasResetSince(view) ? randomBytes(8).toString("hex") : (head?.restoreEpoch ?? "");
  }

  async agree(view: string, restoreEpoch: string): Promise<void> {
    const known = this.agreementOn(view);
    const now = { voidUpTo: this.guard.voidUpTo, restored: restoreEpoch || known.restored };
    if (now.voidUpTo !== known.voidUpTo || now.restored !== known.restored) await this.save(view, now);
  }

  private async save(view: string, agreement: Agreement): Promise<void> {
    await this.table.put(TABLE_KEY, Buffer.from(JSON.stringify([...this.agreements.set(view, agreement)])));
  }

  private agreementOn(view: string): Agreement {
    return this.agreements.get(view) ?? this.agreements.get(AT_JOINING) ?? { voidUpTo: 0, restored: "" };
  }

  private wasResetSince(view: string): boolean {
    return this.agreementOn(view).voidUpTo !== this.guard.voidUpTo;
  }
}
