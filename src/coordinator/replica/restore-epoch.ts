import { randomBytes } from "node:crypto";
import type { ClusterGuard } from "../../cache/index.js";
import type { RecordTable } from "../../storage/index.js";
import type { ClusterNames } from "./cluster-names.js";
import type { Head } from "./replica.js";

/** What this hub knew when it last accepted a view's replica. The field names are stored on disk. */
interface Agreement {
  /** The cluster guard's value, which rises with each reset of the cache. */
  voidUpTo: number;
  /** The restore epoch of the replica. */
  restored: string;
}

const TABLE_KEY = "agreements";
/** The key of the agreement from when this hub first joined. An earlier reset of the cache starts no new epoch. */
const AT_JOINING = "";

/**
 * Decides whether the disk and a replica share one history. Versions cannot tell, because a cloud that was restored
 * from a backup gives the same ones out again. So a leader that sees a restore writes a new epoch into the head, and
 * each hub stores the epoch that it last accepted. Either the leader or a follower may be the first to see a restore.
 */
export class RestoreEpoch {
  private agreements = new Map<string, Agreement>();

  constructor(
    private readonly guard: ClusterGuard,
    private readonly names: ClusterNames,
    private readonly table: RecordTable,
  ) {}

  async load(): Promise<void> {
    await Promise.all([this.guard.loadState(), this.names.load()]);
    this.agreements = new Map(JSON.parse((await this.table.get(TABLE_KEY))?.value.toString() ?? "[]"));
    if (!this.agreements.has(AT_JOINING)) await this.save(AT_JOINING, { voidUpTo: this.guard.voidUpTo, restored: "" });
  }

  sharesHistory(view: string, head: Head): boolean {
    return this.names.matches(head) && !this.wasResetSince(view) && !this.hasNewEpoch(view, head);
  }

  /** Whether the replica has the epoch of a restore that this hub has not handled yet. */
  hasNewEpoch(view: string, { restoreEpoch }: Head): boolean {
    return restoreEpoch !== "" && restoreEpoch !== this.agreements.get(view)?.restored;
  }

  /** The epoch that a leader must write into the head. `cloudVersion` must have been read after `head`. */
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
