/** Looks up each need as kubelet's own request would be answered offline. */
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
import { dependenciesOfClaim, dependenciesOfVolume, type PodFacts, type VolumeHost } from "./references.js";

/** `absent`: the disk knows that there is no such object. `unknown`: the disk has no answer. */
export type Found =
  { kind: "held"; view?: View; item?: RawObject } | { kind: "absent"; view: View } | { kind: "unknown" };

export interface Finding {
  need: Dependency;
  /** Nothing for what kubelet itself needs. */
  pod: PodFacts | undefined;
  found: Found;
}

export interface Disk {
  cache: Cache;
  tokens: RecordTable;
}

const UNKNOWN = { kind: "unknown" } as const;

export function tableKeyOf(token: TokenDependency): string {
  return tokenKey(NODE_IDENTITY, token.namespace, token.account, token);
}

export async function checkDependencies(disk: Disk, node: VolumeHost, pods: PodFacts[]): Promise<Finding[]> {
  const findings: Finding[] = [];
  const looked = new Map<string, Found>();
  const visit = async (need: Dependency, pod?: PodFacts): Promise<void> => {
    const found = looked.get(need.key) ?? (await lookUp(disk, need));
    looked.set(need.key, found);
    findings.push({ need, pod, found });
    for (const next of indirectDependencies(need, found, node)) await visit(next, pod);
  };
  for (const need of kubeletDependencies(node.name)) await visit(need);
  for (const pod of pods) for (const need of pod.needs) await visit(need, pod);
  return findings;
}

/** Whether the disk changed in one of the ways that the catalog does not announce. */
export async function isOutdated({ tokens }: Disk, findings: Finding[]): Promise<boolean> {
  for (const { need, found } of findings) {
    if (found.kind !== "unknown" && found.view?.isDropped) return true;
    if (need.kind === "token" && (await tokens.has(tableKeyOf(need.token))) !== (found.kind === "held")) return true;
  }
  return false;
}

function indirectDependencies(need: Dependency, found: Found, node: VolumeHost): Dependency[] {
  if (need.kind !== "object" || found.kind !== "held" || !found.view || !found.item) return [];
  const { resource } = need.query;
  const { representation } = found.view.record;
  if (resource === TYPES.PersistentVolumeClaim.resource) return dependenciesOfClaim(found.item, representation);
  return resource === TYPES.PersistentVolume.resource ? dependenciesOfVolume(found.item, representation, node) : [];
}

async function lookUp({ cache, tokens }: Disk, need: Dependency): Promise<Found> {
  if (need.kind === "token") return (await tokens.has(tableKeyOf(need.token))) ? { kind: "held" } : UNKNOWN;
  const name = nameIn(need.query);
  if (name === undefined) {
    const cover = (await coversOf(cache.catalog, NODE_IDENTITY, need.query, KUBELET_REPRESENTATIONS)).find(({ view }) =>
      isKept(view),
    );
    return cover ? { kind: "held", view: cover.view } : UNKNOWN;
  }
  return need.kind === "list" ? asList(cache.catalog, need.query) : asObject(cache, need.query, name);
}

/** Any other view may be evicted. */
function isKept(view: View): boolean {
  return view.record.pinned;
}

async function asList(catalog: ReadonlyCatalog, query: Query): Promise<Found> {
  const list = await readCachedList(catalog, KUBELET, query, KUBELET_REPRESENTATIONS, isKept);
  return list ? { kind: list.items.length > 0 ? "held" : "absent", view: list.view } : UNKNOWN;
}

async function asObject(cache: Cache, query: Query, name: string): Promise<Found> {
  const read = {
    verb: "get",
    query,
    name,
    representations: KUBELET_REPRESENTATIONS,
    freshness: { need: "latest" },
  } as const;
  const recalled = await cache.get(KUBELET, read);
  if (!recalled) return UNKNOWN;
  if (recalled.kind === "gone") return { kind: "absent", view: recalled.view };
  // Someone else read it more lately, and this is the copy that kubelet would be given.
  if (!isKept(recalled.view)) await cache.amend(recalled.view, { pinned: true });
  return { kind: "held", view: recalled.view, item: recalled.item };
}
