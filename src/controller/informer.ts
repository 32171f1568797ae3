import { isDeepStrictEqual } from "node:util";
import { Emitter } from "../base/index.js";
import { type Cache, type Informer, nodePrincipal, type View } from "../cache/index.js";
import type { Query, RawObject } from "../kube/index.js";

/** An object's place, and the few facts about it that decisions depend on. */
export interface Known<Facts> extends Pick<RawObject, "namespace" | "name" | "uid" | "version"> {
  facts: Facts;
}

export interface Kind<Json, Facts> {
  query: Query;
  representation: "json" | "metadata-json";
  read(object: Json): Facts;
}

/** One query's objects by key. A change that leaves an object's facts as they were, such as a heartbeat, wakes no one. */
export class ObjectIndex<Facts> {
  readonly changed = new Emitter<[key: string, now: Known<Facts> | undefined, before: Known<Facts> | undefined]>();
  readonly subscription: Informer;
  readonly resource: string;
  private readonly known = new Map<string, Known<Facts>>();
  private view: View | undefined;

  constructor(
    cache: Cache,
    private readonly kind: Kind<never, Facts>,
  ) {
    this.resource = kind.query.resource;
    this.subscription = cache.subscribe(nodePrincipal("controller"), kind.query, kind.representation);
    // The catalog names each deleted key, where a subscription would have us compare everything.
    cache.catalog.changed.add((view, changes) => {
      if (view.record.spec.query !== kind.query) return;
      if (view !== this.view) for (const key of this.known.keys()) if (!changes.has(key)) this.take(key, undefined);
      this.view = view;
      for (const [key, item] of changes) this.take(key, item);
    });
  }

  /** Until then, that an object is missing here means nothing. */
  get isSynced(): boolean {
    return this.subscription.state !== undefined;
  }

  get(key: string): Known<Facts> | undefined {
    return this.known.get(key);
  }

  keys(): Iterable<string> {
    return this.known.keys();
  }

  values(): Iterable<Known<Facts>> {
    return this.known.values();
  }

  private take(key: string, item: RawObject | undefined): void {
    const before = this.known.get(key);
    const now = item && this.read(item);
    if (now) this.known.set(key, now);
    else this.known.delete(key);
    if (now?.uid !== before?.uid || !isDeepStrictEqual(now?.facts, before?.facts)) this.changed.emit(key, now, before);
  }

  private read({ namespace, name, uid, version, raw }: RawObject): Known<Facts> {
    return { namespace, name, uid, version, facts: this.kind.read(JSON.parse(raw.toString()) as never) };
  }
}

/** The keys of an informer's objects, by something that their facts say. */
export function indexBy<Facts>(
  informer: ObjectIndex<Facts>,
  termsOf: (facts: Facts) => string[],
): (term: string) => Iterable<string> {
  const index = new Map<string, Set<string>>();
  informer.changed.add((key, now, before) => {
    for (const term of before ? termsOf(before.facts) : []) {
      index.get(term)?.delete(key);
      if (index.get(term)?.size === 0) index.delete(term);
    }
    for (const term of now ? termsOf(now.facts) : []) index.set(term, (index.get(term) ?? new Set<string>()).add(key));
  });
  return (term) => index.get(term) ?? [];
}
