/** Serves the objects that exist only on this node. Each goes wherever one of the cloud's objects, its parent, goes. */
import { createHash } from "node:crypto";
import { editMetadata, METADATA, type RawObject, type Representation } from "../kube/index.js";
import type { Companion, Occasion } from "../proxy/index.js";
import type { AlteredObjects } from "./altered-objects.js";

export interface CompanionSource {
  /** The parent's companions, each by a text that identifies it. They have the parent's metadata until named here. */
  of(parent: RawObject, representation: Representation): ReadonlyMap<string, RawObject>;
  /** The last state of a companion that is deleted. */
  empty(parent: RawObject, representation: Representation): RawObject;
}

/** Companions by the last part of their names. The value is undefined for one that an earlier request may have sent. */
type Held = Map<string, RawObject | undefined>;

/** The companions of one request. */
export class Companions {
  /** What the client has, by the parent's UID. */
  private readonly held = new Map<string, Held>();

  constructor(
    private readonly source: CompanionSource,
    private readonly isActive: () => boolean,
    private readonly altered: AlteredObjects,
  ) {}

  /** An ordinary event deletes no companion, because the event that replaces it may be yet to come. */
  changesFor(parent: RawObject, representation: Representation, occasion: Occasion): Companion[] {
    const present: Map<string, RawObject> = occasion === "deleted" ? new Map() : this.present(parent, representation);
    const held = this.heldFor(parent);
    if (present.size + held.size === 0) return [];
    this.held.set(parent.uid, new Map(occasion === "sent" ? [...held, ...present] : present));
    const changes = [...present].map(([suffix, item]): Companion => {
      this.altered.noteCompanion(parent, suffix);
      return { type: held.get(suffix) ? "MODIFIED" : "ADDED", item: named(item, representation, suffix) };
    });
    for (const suffix of occasion === "sent" ? [] : held.keys()) {
      if (present.has(suffix)) continue;
      changes.push({ type: "DELETED", item: named(this.source.empty(parent, representation), representation, suffix) });
    }
    return changes;
  }

  /** Whether the client may hold other companions than the parent has now. */
  areOutdated(parent: RawObject, representation: Representation): boolean {
    const [present, held] = [this.present(parent, representation), this.heldFor(parent)];
    return present.size !== held.size || [...present].some(([suffix, { raw }]) => !held.get(suffix)?.raw.equals(raw));
  }

  mayExist(parent: RawObject, representation: Representation): boolean {
    return this.altered.companionsOf(parent).length + this.present(parent, representation).size > 0;
  }

  private present(parent: RawObject, representation: Representation): Map<string, RawObject> {
    const companions = this.isActive() ? [...this.source.of(parent, representation)] : [];
    return new Map(companions.map(([id, item]) => [digestOf(id).slice(0, 8), item]));
  }

  private heldFor(parent: RawObject): Held {
    return this.held.get(parent.uid) ?? new Map(this.altered.companionsOf(parent).map((it) => [it, undefined]));
  }
}

function named(item: RawObject, representation: Representation, suffix: string): RawObject {
  const name = `${item.name}-edgehub-${suffix}`;
  const uid = digestOf(item.uid + suffix).replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
  const { raw } = editMetadata(item, representation, (it) => it.set(METADATA.name, name).set(METADATA.uid, uid));
  return { ...item, name, uid, raw };
}

function digestOf(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}
