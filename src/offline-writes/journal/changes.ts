/** The accepted changes to the node's own objects: in memory for readers, and in the journal for delivery. */
import type { ServiceAccount } from "../../auth/index.js";
import { Emitter, Mutex } from "../../base/index.js";
import { NODE_IDENTITY } from "../../cache/index.js";
import type { JsonObject } from "../../kube/index.js";
import { type Journal, numberedKey } from "./journal.js";

/** The new value of each key, or null to remove it. A CSINode's drivers are keyed by name. */
export interface Edits {
  labels: Record<string, string | null>;
  annotations: Record<string, string | null>;
  drivers: Record<string, JsonObject | null>;
}

export const EDITED = ["labels", "annotations", "drivers"] as const;

/** Picks keys of `Edits`. */
export type KeyFilter = (part: keyof Edits, key: string) => boolean;

export interface Place {
  resource: "nodes" | "csinodes" | "pods";
  namespace: string;
  name: string;
}

/** What one author has changed in one object. It holds no credentials. */
export interface Change extends Place {
  /** Set for a pod. A Node or CSINode that is made again still stands for this machine. */
  uid?: string | undefined;
  /** The right that the author is known to have. The delivery uses the same. */
  verb: string;
  subresource: string;
  identity: string;
  client: string;
  userAgent?: string | undefined;
  fieldManager?: string | undefined;
  account?: ServiceAccount | undefined;
  edits: Edits;
  /** Times are in ms since 1970. */
  madeAt: number;
  firstTriedAt?: number | undefined;
  /** A delivered change stays for a while, for readers whose cached object is older than `version`. */
  delivered?: { version: number; at: number } | undefined;
}

export interface StoredChange extends Change {
  sequence: number;
}

/** Watches bring the delivered object within seconds. This also covers the views that are read only now and then. */
const KEEP_DELIVERED_MS = 24 * 3_600_000;

export function placeKey({
  resource,
  namespace,
  name,
}: Pick<Place, "namespace" | "name"> & { resource: string }): string {
  return `${resource}/${namespace}/${name}`;
}

export function hasKey(edits: Edits, filter: KeyFilter = () => true): boolean {
  return EDITED.some((part) => Object.keys(edits[part]).some((key) => filter(part, key)));
}

function keysOf(edits: Edits): KeyFilter {
  return (part, key) => Object.hasOwn(edits[part], key);
}

function mapEdits(map: (part: keyof Edits) => object): Edits {
  return Object.fromEntries(EDITED.map((part) => [part, map(part)])) as unknown as Edits;
}

function keyOf({ identity, sequence }: StoredChange): string {
  return numberedKey(identity === NODE_IDENTITY ? "node-" : `caller-${identity}-`, sequence);
}

export class Changes {
  readonly changed = new Emitter();
  readonly added = new Emitter();
  /** Held while the changes are altered. A local write also holds it while it reads the object. */
  readonly lock = new Mutex();
  /** Oldest first. An entry is replaced and never altered, so a delivery can tell whether it is still current. */
  private all: StoredChange[] = [];
  private byPlace = new Map<string, StoredChange[]>();
  private authors = new Set<string>();

  constructor(private readonly journal: Journal) {}

  get isEmpty(): boolean {
    return this.all.length === 0;
  }

  get pending(): StoredChange[] {
    return this.all.filter(({ delivered }) => !delivered);
  }

  async load(): Promise<void> {
    const keys = [...this.journal.keys("node-"), ...this.journal.keys("caller-")];
    const stored = await Promise.all(keys.map((key) => this.journal.getJson<StoredChange>(key)));
    this.set(stored.filter((change) => change !== undefined));
  }

  /** Oldest first, with those that were delivered. */
  at(place: string): readonly StoredChange[] {
    return this.byPlace.get(place) ?? [];
  }

  pendingAt(place: string): StoredChange[] {
    return this.at(place).filter(({ delivered }) => !delivered);
  }

  hasPendingBy(identity: string): boolean {
    return this.authors.has(identity);
  }

  /** Resolves to whether the change is on disk. The caller must hold `lock`. */
  async add(change: Change): Promise<boolean> {
    const others = this.at(placeKey(change));
    const same = (["identity", "uid", "verb", "subresource"] as const).map((name) => [name, change[name]] as const);
    const own = others.findLast((other) => !other.delivered && same.every(([name, value]) => other[name] === value));
    // Merging moves the new edits ahead of later changes, which is harmless only if those edit other keys.
    const isOvertaking = (other: StoredChange): boolean =>
      other.sequence > (own?.sequence ?? 0) && hasKey(other.edits, keysOf(change.edits));
    const stored: StoredChange =
      own && !others.some(isOvertaking)
        ? {
            ...change,
            sequence: own.sequence,
            madeAt: own.madeAt,
            edits: mapEdits((part) => ({ ...own.edits[part], ...change.edits[part] })),
          }
        : { ...change, sequence: (this.all.at(-1)?.sequence ?? 0) + 1 };
    const [key, value] = [keyOf(stored), Buffer.from(JSON.stringify(stored))];
    if (!this.journal.hasRoom(key, value.length)) await this.drop(this.all.filter(({ delivered }) => delivered));
    if (!(await this.journal.commit(key, value))) return false;
    this.put(stored);
    this.added.emit();
    return true;
  }

  /** Records the delivery. Earlier changes that still wait lose the keys that this one has set. */
  markDelivered(change: StoredChange, version: number): Promise<void> {
    return this.lock.run(async () => {
      const earlier = this.pendingAt(placeKey(change)).filter(({ sequence }) => sequence < change.sequence);
      await this.removeKeys(earlier, keysOf(change.edits));
      await this.replace(change, { ...change, delivered: { version, at: Date.now() } });
    });
  }

  markTried(change: StoredChange): Promise<void> {
    return this.lock.run(() => this.replace(change, { ...change, firstTriedAt: Date.now() }));
  }

  /** Removes the keys that a newer write has set in the cloud, so that no older value overwrites them. */
  supersede(place: string, overwritten: KeyFilter): Promise<void> {
    return this.lock.run(() => this.removeKeys(this.pendingAt(place), overwritten));
  }

  /** Does nothing if the change was replaced meanwhile. */
  remove(change: StoredChange): Promise<void> {
    return this.lock.run(() => this.drop(this.all.filter((other) => other === change)));
  }

  forgetDelivered(olderThanMs = KEEP_DELIVERED_MS): Promise<void> {
    const isOld = ({ delivered }: Change): boolean => !!delivered && Math.abs(Date.now() - delivered.at) >= olderThanMs;
    return this.lock.run(() => this.drop(this.all.filter(isOld)));
  }

  private async removeKeys(changes: StoredChange[], filter: KeyFilter): Promise<void> {
    for (const change of changes.filter(({ edits }) => hasKey(edits, filter))) {
      const edits = mapEdits((part) =>
        Object.fromEntries(Object.entries(change.edits[part]).filter(([key]) => !filter(part, key))),
      );
      await (hasKey(edits) ? this.replace(change, { ...change, edits }) : this.drop([change]));
    }
  }

  private async replace(old: StoredChange, next: StoredChange): Promise<void> {
    if (!this.all.includes(old)) return;
    this.put(next);
    // The new fields may not fit into a full share, and a delivered change must not be delivered again.
    if (!(await this.journal.keepJson(keyOf(next), next)) && next.delivered) await this.drop([next]);
  }

  private put(change: StoredChange): void {
    this.set([...this.all.filter(({ sequence }) => sequence !== change.sequence), change]);
  }

  private async drop(changes: StoredChange[]): Promise<void> {
    if (changes.length === 0) return;
    this.set(this.all.filter((change) => !changes.includes(change)));
    await Promise.all(changes.map((change) => this.journal.delete(keyOf(change))));
  }

  private set(all: StoredChange[]): void {
    this.all = all.sort((a, b) => a.sequence - b.sequence);
    this.byPlace = new Map();
    for (const change of all) this.byPlace.set(placeKey(change), [...this.at(placeKey(change)), change]);
    this.authors = new Set(this.pending.map(({ identity }) => identity));
    this.changed.emit();
  }
}
