/** Decides which parts of YurtHub's cache are safe to import. YurtHub does not record whether a list is complete. */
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
import { type EntryRef, KINDS, type Kind, LEASES, NODES, PODS, queryOf, SERVICES } from "./kinds.js";
import { unlistedPodFolders } from "./kubelet-folder.js";

export interface ImportSource {
  nodeName: string;
  cachePath: string;
  rootDir: string;
  kubeletRoot: string;
}

/** How recent YurtHub's cache is, and whose it is. */
export interface CacheScan {
  layout: Layout;
  newest: number;
  writtenAt: number;
  /** This is set if the cache holds Nodes, but not this one. */
  otherNodeName: string | undefined;
}

export interface Entry extends EntryRef {
  items: RawObject[];
  /** The list is kubelet's own, filtered by a selector that YurtHub does not record, so no other client may get it. */
  kubeletOnly: boolean;
}

/** These kinds change constantly and share one resourceVersion sequence, so they show how recent a cache is. */
export const BUSY_KINDS = [LEASES, NODES, PODS];
const KUBELET = "kubelet";
/** Every cluster has this Service, so a list without it is incomplete. */
const KUBERNETES_SERVICE = "default/kubernetes";

/** Returns undefined if there is no cache. If an upgrade left both layouts, the one with newer objects is chosen. */
export async function scanCache({ cachePath, nodeName }: ImportSource): Promise<CacheScan | undefined> {
  if (!(await hasComponent(cachePath, KUBELET))) return undefined;
  let best: CacheScan | undefined;
  for (const layout of LAYOUTS) {
    const read = await Promise.all(BUSY_KINDS.map((kind) => readCollection(cachePath, KUBELET, kind, layout)));
    const found = read.filter((collection) => collection !== undefined);
    const newest = Math.max(0, ...found.map((collection) => collection.newest));
    if (found.length === 0 || (best && best.newest >= newest)) continue;
    const nodes = [...(read[BUSY_KINDS.indexOf(NODES)]?.items.values() ?? [])].map(({ name }) => name);
    const writtenAt = Math.max(...found.map((collection) => collection.writtenAt));
    best = { layout, newest, writtenAt, otherNodeName: nodes.includes(nodeName) ? undefined : nodes[0] };
  }
  return best;
}

/** Yields the entries that are safe to import, kind by kind. What is left out, and why, is added to `omissions`. */
export async function* importableEntries(
  source: ImportSource,
  layout: Layout,
  omissions: string[],
): AsyncGenerator<Entry> {
  const errorKeys = await readErrorKeys(source.rootDir);
  for (const kind of KINDS) {
    const { component, collection } = await chooseCollection(source, kind, layout);
    const folder = `${component}/${folderName(kind, layout)}`;
    const unwritten = errorKeys.filter((key) => `${key}/`.startsWith(`${folder}/`));
    const items = [...(collection?.items.values() ?? [])].sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
    const errors = [
      ...(collection?.unreadable ?? []).map((path) => `${path} cannot be read`),
      ...unwritten.map((key) => `YurtHub failed to write ${key}`),
    ];
    if (kind.read !== "list") {
      omissions.push(...errors);
      for (const item of items) {
        const path = [folder, item.namespace, item.name].filter(Boolean).join("/");
        if (unwritten.some((key) => `${path}/`.startsWith(`${key}/`))) continue;
        yield { kind, namespace: item.namespace, name: item.name, items: [item], kubeletOnly: false };
      }
      continue;
    }
    const ref = { kind, namespace: "", name: "" };
    const listed = items.filter(matcherFor(queryOf(ref, source.nodeName), "json") ?? (() => false));
    const reason = collection
      ? (errors[0] ?? (await whyIncomplete(kind, listed, source, omissions)))
      : "YurtHub has none";
    if (reason) omissions.push(`the list of ${kind.resource} is left out, as ${reason}`);
    else yield { ...ref, items: listed, kubeletOnly: kind === SERVICES && component === KUBELET };
  }
}

/** Newer releases of YurtHub keep one unfiltered list of Services for all clients. */
async function chooseCollection(
  { cachePath, nodeName }: ImportSource,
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

/** Returns why the list may be incomplete, if there is a reason. */
async function whyIncomplete(
  kind: Kind,
  items: RawObject[],
  { kubeletRoot }: ImportSource,
  omissions: string[],
): Promise<string | undefined> {
  if (kind === SERVICES && !items.some((item) => keyOf(item) === KUBERNETES_SERVICE))
    return `it lacks ${KUBERNETES_SERVICE}`;
  if (kind !== PODS) return undefined;
  if (items.length === 0) return "it has no pod of this node, and an empty list would stop them all";
  const unlisted = await unlistedPodFolders(kubeletRoot, items);
  if (!unlisted)
    omissions.push(`the list of pods is unchecked, as there are none to read in --kubelet-root-dir ${kubeletRoot}`);
  return unlisted?.[0] && `it lacks the pod of ${unlisted[0]}`;
}
