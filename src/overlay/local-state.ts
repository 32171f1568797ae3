/** Lays local state over the cloud's objects on their way to a client. The cache keeps what the cloud sent. */
import { Announcer, type Emitter, type Unsubscribe } from "../base/index.js";
import type { Principal } from "../cache/index.js";
import { keyOf, type RawObject, type Representation, type ResourceRequest, type ResourceType } from "../kube/index.js";
import type { Companion, Occasion, Resend, Transformer } from "../proxy/index.js";
import type { AlteredObjects } from "./altered-objects.js";
import { type CompanionSource, Companions } from "./companions.js";

/** One kind of local state, for one resource type. */
export interface OverlaySource {
  /** A unique word. It is stored with the objects that were served altered. */
  name: string;
  type: ResourceType;
  /** Whether this reader sees the state. By default every reader does. */
  isFor?(principal: Principal): boolean;
  /** False while there is no state, so that reads cost nothing. */
  isActive(): boolean;
  /** The object with the current state applied, or the same `item`. It keeps the cloud's resourceVersion. */
  alter(item: RawObject, representation: Representation): RawObject;
  /** Whether readers are told for now that the object is deleted. */
  hides?(item: RawObject): boolean;
  /** Objects that the cloud does not have. Only one source of a type may have them. */
  companions?: CompanionSource;
  /** Emits after each change of the state, including its withdrawal. */
  changed: Pick<Emitter, "add">;
}

export class LocalState {
  readonly announcer = new Announcer();
  private readonly sources: OverlaySource[] = [];
  /** How many times each source has changed. */
  private readonly changes = new Map<OverlaySource, number>();

  constructor(readonly altered: AlteredObjects) {}

  get isActive(): boolean {
    return this.sources.some((source) => source.isActive());
  }

  /** Call this before the hub opens its ports. The sources of one type apply in the order in which they were added. */
  add(source: OverlaySource): void {
    this.sources.push(source);
    source.changed.add(() => {
      this.changes.set(source, (this.changes.get(source) ?? 0) + 1);
      this.announcer.notify();
    });
  }

  /** The object as `principal` would read it now. */
  apply(type: ResourceType, principal: Principal, item: RawObject, representation: Representation): RawObject {
    return alter(this.sourcesFor(type, principal), item, representation);
  }

  transformerFor(request: ResourceRequest, principal: Principal): Transformer | undefined {
    const { verb, subresource } = request;
    if (!["get", "list", "watch"].includes(verb) || (subresource && subresource !== "status")) return undefined;
    const sources = this.sourcesFor(request, principal);
    if (sources.length === 0) return undefined;
    // A companion has its parent's labels and namespace, but another name.
    const isByName = request.name !== "" || request.params.get("fieldSelector")?.includes("metadata.name=");
    return new LocalStateTransformer(this, sources, isByName ? undefined : companionsFrom(sources, this.altered));
  }

  changeCount(sources: OverlaySource[]): number {
    return sources.reduce((sum, source) => sum + (this.changes.get(source) ?? 0), 0);
  }

  private sourcesFor({ group, version, resource }: ResourceType, principal: Principal): OverlaySource[] {
    return this.sources.filter(
      ({ type, isFor }) =>
        type.resource === resource && type.group === group && type.version === version && (isFor?.(principal) ?? true),
    );
  }
}

/** Applies the sources to one request, and resends objects to a watch when their state changes. */
class LocalStateTransformer implements Transformer {
  readonly isOptional = true;
  /** The altered objects that this client has got, by key. */
  private readonly served = new Map<string, RawObject>();
  /** The keys of the objects that this client was not given. */
  private readonly hidden = new Set<string>();

  constructor(
    private readonly state: LocalState,
    private readonly sources: OverlaySource[],
    private readonly ownCompanions: Companions | undefined,
  ) {}

  apply(item: RawObject, representation: Representation): RawObject | undefined {
    const hiding = hiderOf(this.sources, item);
    if (hiding) {
      this.state.altered.note(hiding.name, item);
      this.hidden.add(keyOf(item));
      return undefined;
    }
    if (this.hidden.size > 0) this.hidden.delete(keyOf(item));
    const seen = alter(this.sources, item, representation, (source) => this.state.altered.note(source.name, item));
    if (seen === item && this.served.size === 0) return item;
    const key = keyOf(item);
    // A watch also asks how an event's previous object looked, which the client does not get.
    if (item.version < (this.served.get(key)?.version ?? 0)) return seen;
    if (seen === item) this.served.delete(key);
    else this.served.set(key, seen);
    return seen;
  }

  companions(item: RawObject, representation: Representation, occasion: Occasion): Companion[] {
    return this.ownCompanions?.changesFor(item, representation, occasion) ?? [];
  }

  subscribe(resend: Resend): Unsubscribe {
    const { state, sources } = this;
    let changeCount = state.changeCount(sources);
    this.resendPossiblyOutdated(resend);
    return state.announcer.announced.add(() => {
      if (changeCount === state.changeCount(sources)) return;
      changeCount = state.changeCount(sources);
      resend(
        (item, representation) =>
          this.hidden.has(keyOf(item)) !== (hiderOf(sources, item) !== undefined) ||
          !alter(sources, item, representation).raw.equals(this.heldFor(item).raw) ||
          this.ownCompanions?.areOutdated(item, representation) === true,
      );
    });
  }

  private heldFor(item: RawObject): RawObject {
    const served = this.served.get(keyOf(item));
    return served?.version === item.version ? served : item;
  }

  /**
   * Sends a new watch every object that may have been altered, because a resourceVersion does not show what happened to
   * local state between two requests. Each is sent twice, with two spellings of its version (`812` and `0812`). A client
   * ignores an update with the spelling that it holds, and the hub does not know which that is.
   */
  private resendPossiblyOutdated(resend: Resend): void {
    const { state, sources } = this;
    if (state.altered.isEmpty && !sources.some((source) => source.isActive())) return;
    const mayBeOutdated = (item: RawObject, representation: Representation): boolean =>
      sources.some(({ name }) => state.altered.has(name, item)) ||
      hiderOf(sources, item) !== undefined ||
      alter(sources, item, representation) !== item ||
      this.ownCompanions?.mayExist(item, representation) === true;
    resend(mayBeOutdated);
    resend(mayBeOutdated);
  }
}

/** The sources that follow the companions' own apply to them too. */
function companionsFrom(sources: OverlaySource[], altered: AlteredObjects): Companions | undefined {
  const [source, ...later] = sources.slice(
    Math.max(
      0,
      sources.findIndex(({ companions }) => companions),
    ),
  );
  if (!source?.companions) return undefined;
  const own = source.companions;
  const of: CompanionSource["of"] = (parent, representation) =>
    new Map([...own.of(parent, representation)].map(([id, item]) => [id, alter(later, item, representation)]));
  return new Companions({ of, empty: own.empty }, () => source.isActive(), altered);
}

function hiderOf(sources: OverlaySource[], item: RawObject): OverlaySource | undefined {
  return sources.find((source) => source.hides?.(item));
}

function alter(
  sources: OverlaySource[],
  item: RawObject,
  representation: Representation,
  onChange?: (source: OverlaySource) => void,
): RawObject {
  let seen = item;
  for (const source of sources) {
    const altered = source.isActive() ? source.alter(seen, representation) : seen;
    if (altered !== seen) onChange?.(source);
    seen = altered;
  }
  return seen;
}
