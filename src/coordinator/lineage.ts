import { randomBytes } from "node:crypto";
import { NODE_IDENTITY } from "../cache/asker.js";
import type { Catalog } from "../cache/catalog.js";
import type { ClusterGuard } from "../cache/cluster-guard.js";
import type { Shelf } from "../cache/shelf.js";
import type { ViewSpec } from "../cache/view-record.js";
import type { Head } from "./copy.js";

/** What this hub knew of restores when it last agreed with a view's copy. */
interface Agreement {
  /** The guard's, which moves with each reset of the cache. */
  voidUpTo: number;
  restored: string;
}

const NEVER_RESTORED: Agreement = { voidUpTo: 0, restored: "" };
const SHELF_KEY = "agreements";

/**
 * Whether the disk and the pool are from one history. Versions cannot tell, as a cloud that was restored from a
 * backup gives the same ones out again. Either side may be the first to learn of a restore.
 */
export class Lineage {
  private agreements = new Map<string, Agreement>();

  constructor(
    private readonly guard: ClusterGuard,
    private readonly catalog: Catalog,
    private readonly shelf: Shelf,
  ) {}

  async load(): Promise<void> {
    await this.guard.recall();
    this.agreements = new Map(JSON.parse((await this.shelf.get(SHELF_KEY))?.value.toString() ?? "[]"));
  }

  isShared(view: string, head: Head): boolean {
    return head.cluster === this.guard.cluster && !this.wasResetSince(view) && !this.isNews(view, head);
  }

  /** For a follower, once a leader vouches for `head`. */
  async accept(view: string, spec: ViewSpec, head: Head, hasCloud: boolean): Promise<void> {
    if (this.isNews(view, head) && hasCloud) {
      this.guard.doubt();
      await this.guard.verify();
    } else if (this.isNews(view, head)) {
      const held = this.catalog.about(NODE_IDENTITY, spec.query);
      await this.guard.voidThrough(Math.max(0, ...held.map(({ record }) => record.checkpoint)));
      await Promise.all(held.map((each) => this.catalog.drop(each)));
    }
    await this.agree(view, head.restored);
  }

  /** For a leader: the mark that the copy must carry. `cloudVersion` was read after `head`. */
  markFor(view: string, head: Head | undefined, cloudVersion: number): string {
    const isFromTheFuture = head?.cluster === this.guard.cluster && cloudVersion > 0 && cloudVersion < head.checkpoint;
    return isFromTheFuture || this.wasResetSince(view) ? randomBytes(8).toString("hex") : (head?.restored ?? "");
  }

  async agree(view: string, restored: string): Promise<void> {
    const known = this.agreements.get(view) ?? NEVER_RESTORED;
    const now = { voidUpTo: this.guard.voidUpTo, restored: restored || known.restored };
    if (now.voidUpTo === known.voidUpTo && now.restored === known.restored) return;
    await this.shelf.put(SHELF_KEY, Buffer.from(JSON.stringify([...this.agreements.set(view, now)])));
  }

  private wasResetSince(view: string): boolean {
    return (this.agreements.get(view) ?? NEVER_RESTORED).voidUpTo !== this.guard.voidUpTo;
  }

  private isNews(view: string, { restored }: Head): boolean {
    return restored !== "" && restored !== this.agreements.get(view)?.restored;
  }
}
