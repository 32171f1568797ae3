import { Emitter, Mutex } from "../../base/index.js";
import { keyOf, queryPath, type RawObject, type WatchEvent } from "../../kube/index.js";
import type { FailedKeys, Stores } from "../../storage/index.js";
import {
  type Changes,
  eraseView,
  MAX_BATCH_BYTES,
  newGeneration,
  type Placement,
  readItems,
  ViewDamage,
  writeChanges,
  writeWhole,
} from "../persistence/view-disk.js";
import { isKubelet, type Principal } from "../principal.js";
import type { Listing } from "../source/source.js";
import { withOwnMemory } from "./object-memory.js";
import { Objects } from "./objects.js";
import { useClock } from "./use-clock.js";
import { tally, type ViewRecord } from "./view-record.js";

/** One query's objects at one resourceVersion, as code outside the cache sees it. */
export interface View
  extends Readonly<
    Pick<MutableView, "key" | "isKnown" | "isDropped" | "isUnreadable" | "peek" | "read" | "wasGivenTo">
  > {
  readonly record: Readonly<ViewRecord>;
}

/** For the cache's own code. Every `View` is a `MutableView`. */
export function mutable(view: View): MutableView {
  return view as MutableView;
}

/** What a view needs of the catalog that holds it. */
export interface ViewHome {
  stores: Stores;
  failedKeys: FailedKeys;
  /** Keeps the objects in memory for a while. */
  warm(view: MutableView, objects: Objects): void;
  committed(view: MutableView, changes: Changes, undo: Changes): void;
  damaged(view: MutableView, cause: string): void;
}

/** Only so many programs are named for a view. Past that, every program counts as one of its readers. */
const MAX_CLIENTS = 16;

/**
 * One query's objects at one resourceVersion. Its changes run one at a time, and each reaches the disk before it
 * shows in memory, so no client is given what a kill would take back.
 */
export class MutableView {
  /** A list moved the checkpoint from `from` with no events. `undo` leads back to the objects at `from`. */
  readonly jumped = new Emitter<[from: number, undo: Changes]>();
  readonly dropped = new Emitter();
  isDropped = false;
  /** What of it the disk lacks: `record` and `objects` by choice, to spare the flash, and `failed` by a fault. */
  unwritten: "nothing" | "record" | "objects" | "failed" = "nothing";
  /** Weak, so that whoever still uses the objects shares them with the next reader. */
  private inMemory: WeakRef<Objects> | undefined;
  /** Holds objects that exist nowhere else. */
  private onlyCopy: Objects | undefined;
  private savedCheckpoint: number;
  private readonly mutex = new Mutex();

  constructor(
    readonly key: string,
    public record: ViewRecord,
    private placement: Placement | undefined,
    private readonly home: ViewHome,
  ) {
    this.savedCheckpoint = record.checkpoint;
    if (placement) return;
    this.onlyCopy = new Objects();
    this.inMemory = new WeakRef(this.onlyCopy);
  }

  /** False until its first state is in. */
  get isKnown(): boolean {
    return !this.isDropped && this.record.confirmedAt > 0;
  }

  peek(): Objects | undefined {
    return this.isDropped ? undefined : (this.onlyCopy ?? this.inMemory?.deref());
  }

  /** The objects, which stay in step with `record`. Nothing if they cannot be read now. */
  async read(): Promise<Objects | undefined> {
    const objects = this.peek() ?? (await this.mutex.run(() => this.load()));
    if (objects) this.home.warm(this, objects);
    return objects;
  }

  /** After a `read`: its objects are on a disk that does not give them now. They may be newer than any others. */
  get isUnreadable(): boolean {
    return this.isKnown && !this.peek();
  }

  wasGivenTo(client: string): boolean {
    return this.record.clients.includes(client) || this.record.clients.length >= MAX_CLIENTS;
  }

  /** Notes a reader. Only a new one costs a write. */
  async use(principal: Principal): Promise<void> {
    this.record.usedAt = useClock();
    if (this.wasGivenTo(principal.client) && (this.record.pinned || !isKubelet(principal))) return;
    await this.change((objects) => this.commit(objects, this.usedBy(principal), new Map()));
  }

  amend(
    fields: Partial<
      Pick<ViewRecord, "historyStartVersion" | "correctedVersion" | "listEnvelope" | "confirmedAt" | "pinned">
    >,
  ): Promise<void> {
    return this.change((objects) => this.commit(objects, fields, new Map()));
  }

  /** Takes a complete state, unless it already has a newer one. A `lazy` one waits in memory for `flush`. */
  replace(
    principal: Principal,
    state: Omit<Listing, "items">,
    items: readonly RawObject[],
    lazy = false,
  ): Promise<void> {
    return this.mutex.run(async () => {
      const held = await this.load();
      if (this.isDropped) return;
      const { checkpoint: from, listEnvelope, unchangedSinceVersion, tombstone } = this.record;
      // The second is a slow answer from before the deletion.
      if (state.checkpoint < from || (state.checkpoint === from && tombstone?.kind === "gone" && !state.tombstone))
        return;
      // A complete state needs nothing of one that cannot be read, and is then written whole.
      const objects = held ?? new Objects();
      if (!held) this.unwritten = "failed";
      const changes = objects.changesTo(items);
      const sparse = changes.size < items.length || items.length === 1;
      if (sparse) for (const [key, item] of changes) if (item) changes.set(key, withOwnMemory(item));
      const fields = {
        ...this.usedBy(principal),
        ...state,
        ...(!held && { count: 0, bytes: 0, digest: 0 }),
        tombstone: state.tombstone,
        listEnvelope: { ...state.listEnvelope, itemKind: state.listEnvelope.itemKind ?? listEnvelope.itemKind },
        unchangedSinceVersion: state.checkpoint === from ? unchangedSinceVersion : state.checkpoint,
        confirmedAt: state.confirmedAt || Date.now() || 1,
        ...(state.checkpoint === from && { correctedVersion: 0 }),
      };
      const sameReaders = fields.clients === this.record.clients && fields.pinned === this.record.pinned;
      const sameState = changes.size === 0 && state.checkpoint === from && state.tombstone?.kind === tombstone?.kind;
      const deferred = (lazy || sameState) && sameReaders && this.isKnown && held !== undefined;
      await this.commit(objects, fields, changes, deferred, (undo) => {
        if (!held) this.inMemory = new WeakRef(objects);
        if (state.checkpoint > from) this.jumped.emit(from, undo);
      });
    });
  }

  /** Applies the events that lie beyond the checkpoint, and returns what each of those replaced. */
  async advance(events: readonly WatchEvent[]): Promise<Map<WatchEvent, RawObject | undefined>> {
    const replaced = new Map<WatchEvent, RawObject | undefined>();
    await this.change(async (objects) => {
      let { checkpoint, unchangedSinceVersion, listEnvelope } = this.record;
      const changes: Changes = new Map();
      for (const event of events) {
        if (event.type === "BOOKMARK") checkpoint = Math.max(checkpoint, event.version);
        if (!("item" in event) || event.item.version <= checkpoint) continue;
        const key = keyOf(event.item);
        event.item = withOwnMemory(event.item);
        replaced.set(event, changes.has(key) ? changes.get(key) : objects.get(key));
        changes.set(key, event.type === "DELETED" ? undefined : event.item);
        checkpoint = unchangedSinceVersion = event.item.version;
        if (!listEnvelope.itemKind) listEnvelope = { ...listEnvelope, itemKind: event.kind };
      }
      const fields = { checkpoint, unchangedSinceVersion, listEnvelope, confirmedAt: Date.now() || 1 };
      await this.commit(objects, fields, changes, changes.size === 0);
    });
    return replaced;
  }

  /** Before a list is given out, so that a restart cannot take its version back. */
  async saveCheckpoint(): Promise<void> {
    if (this.savedCheckpoint < this.record.checkpoint) await this.flush();
  }

  /** Writes whatever the disk lacks. */
  async flush(): Promise<void> {
    if (this.unwritten !== "nothing") await this.change((objects) => this.commit(objects, {}, new Map()));
  }

  /** Forgets it at once, and resolves when the disk has too. Throws if the disk still has it. */
  async erase(): Promise<void> {
    if (!this.isDropped) {
      this.isDropped = true;
      this.dropped.emit();
    }
    await this.mutex.run(async () => {
      this.onlyCopy = undefined;
      const onLateFailure = (): void => this.home.failedKeys.add({ key: this.key, what: this.path });
      if (this.placement) await eraseView(this.key, this.placement, onLateFailure);
      this.placement = undefined;
    });
  }

  private get path(): string {
    return queryPath(this.record.spec.query);
  }

  private usedBy(principal: Principal): Pick<ViewRecord, "clients" | "pinned" | "usedAt"> {
    const { clients, pinned } = this.record;
    return {
      clients: this.wasGivenTo(principal.client) ? clients : [...clients, principal.client],
      pinned: pinned || isKubelet(principal),
      usedAt: useClock(),
    };
  }

  private change(step: (objects: Objects) => Promise<void>): Promise<void> {
    return this.mutex.run(async () => {
      const objects = await this.load();
      if (objects) await step(objects);
    });
  }

  private async load(): Promise<Objects | undefined> {
    const held = this.peek();
    if (held || this.isDropped || !this.placement) return held;
    try {
      const objects = new Objects(await readItems(this.placement.store, this.record));
      this.inMemory = new WeakRef(objects);
      return this.peek();
    } catch (error) {
      if (error instanceof ViewDamage) this.home.damaged(this, error.message);
      return undefined;
    }
  }

  private async commit(
    objects: Objects,
    fields: Partial<ViewRecord>,
    changes: Changes,
    deferred = false,
    onApplied?: (undo: Changes) => void,
  ): Promise<void> {
    const record = { ...this.record, ...fields };
    for (const [key, item] of changes) {
      const old = objects.get(key);
      if (old) tally(record, old, -1);
      if (item) tally(record, item, 1);
    }
    if (!deferred) await this.write(objects, record, changes);
    else if (changes.size > 0 && this.unwritten !== "failed") this.unwritten = "objects";
    else if (this.unwritten === "nothing") this.unwritten = "record";
    if (this.isDropped) return;
    this.onlyCopy = this.unwritten === "objects" || this.unwritten === "failed" ? objects : undefined;
    this.record = record;
    const undo = objects.apply(changes);
    onApplied?.(undo);
    this.home.warm(this, objects);
    this.home.committed(this, changes, undo);
  }

  private async write(objects: Objects, record: ViewRecord, changes: Changes): Promise<void> {
    const { stores, failedKeys } = this.home;
    const store = record.pinned ? stores.essential : stores.bulk;
    let changedBytes = 0;
    for (const item of changes.values()) changedBytes += item?.raw.length ?? 0;
    const inStep = this.unwritten === "nothing" || this.unwritten === "record";
    let hasFailed = false;
    const onLateFailure = (): void => {
      hasFailed = true;
      if (this.isDropped) return;
      this.onlyCopy = objects;
      this.noteFailure(record);
    };
    const target = { key: this.key, onLateFailure };
    try {
      if (inStep && this.placement?.store === store && changedBytes <= MAX_BATCH_BYTES) {
        await writeChanges(store, target, record, changes);
      } else {
        record.generation = newGeneration();
        await writeWhole(store, target, record, objects.after(changes), this.placement);
        this.placement = { store, generation: record.generation };
      }
      if (hasFailed) return;
      this.unwritten = "nothing";
      this.savedCheckpoint = record.checkpoint;
      failedKeys.clear(this.key);
    } catch {
      record.generation = this.placement?.generation ?? "";
      // Where only the bookkeeping failed, the objects on disk are still those that clients were given.
      if (changes.size === 0 && !record.tombstone && this.unwritten !== "failed" && this.placement) {
        if (inStep) this.unwritten = "record";
        return;
      }
      this.noteFailure(record);
    }
  }

  private noteFailure({ spec, pinned }: ViewRecord): void {
    this.unwritten = "failed";
    this.home.failedKeys.add({ key: this.key, what: this.path, refetch: pinned ? spec : undefined });
  }
}
