/** Looks up each need as kubelet's own request would be answered offline. */
import { NODE_IDENTITY, type Catalog, coversOf, recallList, recallObject, tokenKey, type View } from "../cache/index.js";
import type { Shelf } from "../storage/index.js";
import { type Item, nameIn, type Query } from "../kube/index.js";
import { TYPES, KUBELET, KUBELET_FORMS } from "../node/index.js";
import { type Need, needsToStart, type TokenNeed } from "./dependencies.js";
import { needsOfClaim, needsOfVolume, type PodFacts, type VolumeHost } from "./references.js";

/** `absent`: the disk knows that there is no such object. `unknown`: the disk has no answer. */
export type Found = { is: "held"; view?: View; item?: Item } | { is: "absent"; view: View } | { is: "unknown" };

export interface Finding {
  need: Need;
  /** Nothing for what kubelet itself needs. */
  pod: PodFacts | undefined;
  found: Found;
}

export interface Disk {
  catalog: Catalog;
  tokens: Shelf;
}

const UNKNOWN = { is: "unknown" } as const;

export function shelfKeyOf(token: TokenNeed): string {
  return tokenKey(NODE_IDENTITY, token.namespace, token.account, token);
}

export async function survey(disk: Disk, node: VolumeHost, pods: PodFacts[]): Promise<Finding[]> {
  const findings: Finding[] = [];
  const looked = new Map<string, Found>();
  const visit = async (need: Need, pod?: PodFacts): Promise<void> => {
    const found = looked.get(need.key) ?? (await lookUp(disk, need));
    looked.set(need.key, found);
    findings.push({ need, pod, found });
    for (const next of needsBehind(need, found, node)) await visit(next, pod);
  };
  for (const need of needsToStart(node.name)) await visit(need);
  for (const pod of pods) for (const need of pod.needs) await visit(need, pod);
  return findings;
}

/** Whether the disk changed in one of the ways that the catalog does not announce. */
export async function isOutdated({ tokens }: Disk, findings: Finding[]): Promise<boolean> {
  for (const { need, found } of findings) {
    if (found.is !== "unknown" && found.view?.isDropped) return true;
    if (need.is === "token" && (await tokens.has(shelfKeyOf(need.token))) !== (found.is === "held")) return true;
  }
  return false;
}

function needsBehind(need: Need, found: Found, node: VolumeHost): Need[] {
  if (need.is !== "object" || found.is !== "held" || !found.view || !found.item) return [];
  const { resource } = need.query;
  const { form } = found.view.record;
  if (resource === TYPES.PersistentVolumeClaim.resource) return needsOfClaim(found.item, form);
  return resource === TYPES.PersistentVolume.resource ? needsOfVolume(found.item, form, node) : [];
}

async function lookUp({ catalog, tokens }: Disk, need: Need): Promise<Found> {
  if (need.is === "token") return (await tokens.has(shelfKeyOf(need.token))) ? { is: "held" } : UNKNOWN;
  const name = nameIn(need.query);
  if (name === undefined) {
    const cover = (await coversOf(catalog, NODE_IDENTITY, need.query, KUBELET_FORMS)).find(({ view }) => isKept(view));
    return cover ? { is: "held", view: cover.view } : UNKNOWN;
  }
  return need.is === "list" ? asList(catalog, need.query) : asObject(catalog, need.query, name);
}

/** Any other view may be evicted. */
function isKept(view: View): boolean {
  return view.record.pinned;
}

async function asList(catalog: Catalog, query: Query): Promise<Found> {
  const list = await recallList(catalog, KUBELET, query, KUBELET_FORMS, isKept);
  return list ? { is: list.items.length > 0 ? "held" : "absent", view: list.view } : UNKNOWN;
}

async function asObject(catalog: Catalog, query: Query, name: string): Promise<Found> {
  const read = { verb: "get", query, name, forms: KUBELET_FORMS, freshness: { need: "latest" } } as const;
  const recalled = await recallObject(catalog, KUBELET, read);
  if (!recalled) return UNKNOWN;
  if (recalled.is === "gone") return { is: "absent", view: recalled.view };
  // Someone else read it more lately, and this is the copy that kubelet would be given.
  if (!isKept(recalled.view)) await recalled.view.amend({ pinned: true });
  return { is: "held", view: recalled.view, item: recalled.item };
}
