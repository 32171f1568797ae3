/** Decides which parts of YurtHub's cache can be believed. Its lists have no mark of being complete. */
import { keyOf, matcherFor, type RawObject } from "../kube/index.js";
import {
  type Collection,
  folderName,
  hasComponent,
  LAYOUTS,
  type Layout,
  readCollection,
  readErrorKeys,
} from "./cache-folder.js";
import { KINDS, type Kind, LEASES, NODES, PODS, queryOf, SERVICES, type Slot } from "./kinds.js";
import { unlistedPodFolders } from "./kubelet-folder.js";

export interface Places {
  nodeName: string;
  cachePath: string;
  rootDir: string;
  kubeletRoot: string;
}

/** How far YurtHub had come. */
export interface Glance {
  layout: Layout;
  newest: number;
  writtenAt: number;
  /** Set if the cache holds Nodes, and not this one. */
  ofOtherNode: string | undefined;
}

export interface Entry extends Slot {
  items: RawObject[];
  /** It is what kubelet was shown, under a selector that YurtHub does not record. */
  kubeletOnly: boolean;
}

/** These change all the time, and count their versions together. */
export const CLOCKS = [LEASES, NODES, PODS];
const KUBELET = "kubelet";
/** Every cluster has it, so a list without it is a part of one. */
const LANDMARK_SERVICE = "default/kubernetes";

/** Nothing if there is no cache. Where an upgrade has left both layouts, the one with newer objects is in use. */
export async function glanceAt({ cachePath, nodeName }: Places): Promise<Glance | undefined> {
  if (!(await hasComponent(cachePath, KUBELET))) return undefined;
  let best: Glance | undefined;
  for (const layout of LAYOUTS) {
    const read = await Promise.all(CLOCKS.map((kind) => readCollection(cachePath, KUBELET, kind, layout)));
    const found = read.filter((collection) => collection !== undefined);
    const newest = Math.max(0, ...found.map((collection) => collection.newest));
    if (found.length === 0 || (best && best.newest >= newest)) continue;
    const nodes = [...(read[CLOCKS.indexOf(NODES)]?.items.values() ?? [])].map(({ name }) => name);
    const writtenAt = Math.max(...found.map((collection) => collection.writtenAt));
    best = { layout, newest, writtenAt, ofOtherNode: nodes.includes(nodeName) ? undefined : nodes[0] };
  }
  return best;
}

/** The entries of one kind after another. What is left out, and why, is added to `gaps`. */
export async function* survey(places: Places, layout: Layout, gaps: string[]): AsyncGenerator<Entry> {
  const errorKeys = await readErrorKeys(places.rootDir);
  for (const kind of KINDS) {
    const { component, collection } = await chooseCollection(places, kind, layout);
    const folder = `${component}/${folderName(kind, layout)}`;
    const unwritten = errorKeys.filter((key) => `${key}/`.startsWith(`${folder}/`));
    const items = [...(collection?.items.values() ?? [])].sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
    const faults = [
      ...(collection?.unreadable ?? []).map((path) => `${path} cannot be read`),
      ...unwritten.map((key) => `YurtHub failed to write ${key}`),
    ];
    if (kind.read !== "list") {
      gaps.push(...faults);
      for (const item of items) {
        const path = [folder, item.namespace, item.name].filter(Boolean).join("/");
        if (unwritten.some((key) => `${path}/`.startsWith(`${key}/`))) continue;
        yield { kind, namespace: item.namespace, name: item.name, items: [item], kubeletOnly: false };
      }
      continue;
    }
    const slot = { kind, namespace: "", name: "" };
    const listed = items.filter(matcherFor(queryOf(slot, places.nodeName), "json") ?? (() => false));
    const doubt = collection ? (faults[0] ?? (await doubtAbout(kind, listed, places, gaps))) : "YurtHub has none";
    if (doubt) gaps.push(`the list of ${kind.resource} is left out, as ${doubt}`);
    else yield { ...slot, items: listed, kubeletOnly: kind === SERVICES && component === KUBELET };
  }
}

/** Newer releases keep one unfiltered list of Services for all clients. */
async function chooseCollection(
  { cachePath, nodeName }: Places,
  kind: Kind,
  layout: Layout,
): Promise<{ component: string; collection: Collection | undefined }> {
  const own = await readCollection(cachePath, KUBELET, kind, layout);
  const multiplexer = `multiplexer-proxy-${nodeName}`;
  const shared = kind === SERVICES ? await readCollection(cachePath, multiplexer, kind, layout) : undefined;
  return shared && shared.newest >= (own?.newest ?? 0)
    ? { component: multiplexer, collection: shared }
    : { component: KUBELET, collection: own };
}

async function doubtAbout(
  kind: Kind,
  items: RawObject[],
  { kubeletRoot }: Places,
  gaps: string[],
): Promise<string | undefined> {
  if (kind === SERVICES && !items.some((item) => keyOf(item) === LANDMARK_SERVICE))
    return `it lacks ${LANDMARK_SERVICE}`;
  if (kind !== PODS) return undefined;
  if (items.length === 0) return "it has no pod of this node, and an empty list would stop them all";
  const unlisted = await unlistedPodFolders(kubeletRoot, items);
  if (!unlisted)
    gaps.push(`the list of pods is unchecked, as there are none to read in --kubelet-root-dir ${kubeletRoot}`);
  return unlisted?.[0] && `it lacks the pod of ${unlisted[0]}`;
}
