/** Looks up each dependency in the cache, in the way that kubelet's own request would be answered offline. */
import {
  type Cache,
  coversOf,
  NODE_IDENTITY,
  type ReadonlyCatalog,
  readCachedList,
  tokenKey,
  type View,
} from "../cache/index.js";
import { nameIn, type Query, type RawObject } from "../kube/index.js";
import { KUBELET, KUBELET_REPRESENTATIONS, TYPES } from "../node/index.js";
import type { RecordTable } from "../storage/index.js";
import { type Dependency, kubeletDependencies, type TokenDependency } from "./dependencies.js";
import { dependenciesOfClaim, dependenciesOfVolume, type PodInfo, type VolumeHost } from "./pod-info.js";

/** `absent` means the cache knows that the object does not exist. `unknown` means that it has no answer. */
export type Lookup =
  { kind: "cached"; view?: View; item?: RawObject } | { kind: "absent"; view: View } | { kind: "unknown" };

export interface Finding {
  dependency: Dependency;
  /** Undefined for a dependency of kubelet itself. */
  pod: PodInfo | undefined;
  lookup: Lookup;
}

export interface Disk {
  cache: Cache;
  tokens: RecordTable;
}

const UNKNOWN = { kind: "unknown" } as const;

export function tableKeyOf(token: TokenDependency): string {
  return tokenKey(NODE_IDENTITY, token.namespace, token.account, token);
}

export async function checkDependencies(disk: Disk, node: VolumeHost, pods: PodInfo[]): Promise<Finding[]> {
  const findings: Finding[] = [];
  const lookups = new Map<string, Lookup>();
  const visit = async (dependency: Dependency, pod?: PodInfo): Promise<void> => {
    const lookup = lookups.get(dependency.key) ?? (await lookUp(disk, dependency));
    lookups.set(dependency.key, lookup);
    findings.push({ dependency, pod, lookup });
    for (const next of indirectDependencies(dependency, lookup, node)) await visit(next, pod);
  };
  for (const dependency of kubeletDependencies(node.name)) await visit(dependency);
  for (const pod of pods) for (const dependency of pod.dependencies) await visit(dependency, pod);
  return findings;
}

/** Whether the disk changed in one of the ways that the catalog does not announce. */
export async function isOutdated({ tokens }: Disk, findings: Finding[]): Promise<boolean> {
  for (const { dependency, lookup } of findings) {
    if (lookup.kind !== "unknown" && lookup.view?.isDropped) return true;
    if (dependency.kind === "token" && (await tokens.has(tableKeyOf(dependency.token))) !== (lookup.kind === "cached"))
      return true;
  }
  return false;
}

function indirectDependencies(dependency: Dependency, lookup: Lookup, node: VolumeHost): Dependency[] {
  if (dependency.kind !== "object" || lookup.kind !== "cached" || !lookup.view || !lookup.item) return [];
  const { resource } = dependency.query;
  const { representation } = lookup.view.record;
  if (resource === TYPES.PersistentVolumeClaim.resource) return dependenciesOfClaim(lookup.item, representation);
  return resource === TYPES.PersistentVolume.resource ? dependenciesOfVolume(lookup.item, representation, node) : [];
}

async function lookUp({ cache, tokens }: Disk, dependency: Dependency): Promise<Lookup> {
  if (dependency.kind === "token")
    return (await tokens.has(tableKeyOf(dependency.token))) ? { kind: "cached" } : UNKNOWN;
  const name = nameIn(dependency.query);
  if (name === undefined) {
    const cover = (await coversOf(cache.catalog, NODE_IDENTITY, dependency.query, KUBELET_REPRESENTATIONS)).find(
      ({ view }) => isPinned(view),
    );
    return cover ? { kind: "cached", view: cover.view } : UNKNOWN;
  }
  return dependency.kind === "list"
    ? lookUpList(cache.catalog, dependency.query)
    : lookUpObject(cache, dependency.query, name);
}

/** Only a pinned view counts, because any other may be evicted. */
function isPinned(view: View): boolean {
  return view.record.pinned;
}

async function lookUpList(catalog: ReadonlyCatalog, query: Query): Promise<Lookup> {
  const list = await readCachedList(catalog, KUBELET, query, KUBELET_REPRESENTATIONS, isPinned);
  return list ? { kind: list.items.length > 0 ? "cached" : "absent", view: list.view } : UNKNOWN;
}

async function lookUpObject(cache: Cache, query: Query, name: string): Promise<Lookup> {
  const read = {
    verb: "get",
    query,
    name,
    representations: KUBELET_REPRESENTATIONS,
    freshness: { need: "latest" },
  } as const;
  const cached = await cache.get(KUBELET, read);
  if (!cached) return UNKNOWN;
  if (cached.kind === "gone") return { kind: "absent", view: cached.view };
  // Another client read the object more recently. Kubelet would be served from that view, so it must stay.
  if (!isPinned(cached.view)) await cache.amend(cached.view, { pinned: true });
  return { kind: "cached", view: cached.view, item: cached.item };
}
