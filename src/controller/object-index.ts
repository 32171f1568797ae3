/**
 * An informer's objects in parsed form, with the old and new value of each change. `Informer` alone gives raw bytes,
 * and does not say which object was deleted.
 */
import { isDeepStrictEqual } from "node:util";
import { Emitter } from "../base/index.js";
import { type Cache, type Informer, nodePrincipal, type View } from "../cache/index.js";
import type { Query, RawObject } from "../kube/index.js";

/** An object's identity, and a summary of the few fields that decisions depend on. */
export interface IndexedObject<Summary> extends Pick<RawObject, "namespace" | "name" | "uid" | "version"> {
  summary: Summary;
}

export interface IndexSpec<Json, Summary> {
  query: Query;
  representation: "json" | "metadata-json";
  summarize(object: Json): Summary;
}

/** One query's objects by key. A change that does not alter the summary, such as a heartbeat, emits nothing. */
export class ObjectIndex<Summary> {
  readonly changed = new Emitter<
    [key: string, now: IndexedObject<Summary> | undefined, before: IndexedObject<Summary> | undefined]
  >();
  readonly informer: Informer;
  readonly resource: string;
  private readonly objects = new Map<string, IndexedObject<Summary>>();
  private view: View | undefined;

  constructor(
    cache: Cache,
    private readonly spec: IndexSpec<never, Summary>,
  ) {
    this.resource = spec.query.resource;
    this.informer = cache.subscribe(nodePrincipal("controller"), spec.query, spec.representation);
    // The catalog names each deleted key. With the informer's own events we would have to compare all objects.
    cache.catalog.changed.add((view, changes) => {
      if (view.record.spec.query !== spec.query) return;
      if (view !== this.view) for (const key of this.objects.keys()) if (!changes.has(key)) this.apply(key, undefined);
      this.view = view;
      for (const [key, item] of changes) this.apply(key, item);
    });
  }

  /** Until this is true, an object that is missing here may still exist. */
  get isSynced(): boolean {
    return this.informer.state !== undefined;
  }

  get(key: string): IndexedObject<Summary> | undefined {
    return this.objects.get(key);
  }

  keys(): Iterable<string> {
    return this.objects.keys();
  }

  values(): Iterable<IndexedObject<Summary>> {
    return this.objects.values();
  }

  private apply(key: string, item: RawObject | undefined): void {
    const before = this.objects.get(key);
    const now = item && this.summarize(item);
    if (now) this.objects.set(key, now);
    else this.objects.delete(key);
    if (now?.uid !== before?.uid || !isDeepStrictEqual(now?.summary, before?.summary))
      this.changed.emit(key, now, before);
  }

  private summarize({ namespace, name, uid, version, raw }: RawObject): IndexedObject<Summary> {
    return { namespace, name, uid, version, summary: this.spec.summarize(JSON.parse(raw.toString()) as never) };
  }
}

/** Builds a secondary index, such as pods by node. The returned function gives the objects' keys. */
export function indexBy<Summary>(
  informer: ObjectIndex<Summary>,
  indexKeysOf: (summary: Summary) => string[],
): (indexKey: string) => Iterable<string> {
  const index = new Map<string, Set<string>>();
  informer.changed.add((key, now, before) => {
    for (const indexKey of before ? indexKeysOf(before.summary) : []) {
      index.get(indexKey)?.delete(key);
      if (index.get(indexKey)?.size === 0) index.delete(indexKey);
    }
    for (const indexKey of now ? indexKeysOf(now.summary) : [])
      index.set(indexKey, (index.get(indexKey) ?? new Set<string>()).add(key));
  });
  return (indexKey) => index.get(indexKey) ?? [];
}
