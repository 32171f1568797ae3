/** A summary of this node's Node and pods for the other members. It copies named fields only, so no secret gets in. */

import { Notifier, sleep } from "../../base/index.js";
import { coversOf, loadViews, NODE_IDENTITY, type ReadonlyCatalog, snapshotOf } from "../../cache/index.js";
import { type Editable, isWhole, keyOf, type RawObject, readItem } from "../../kube/index.js";
import { podsQuery, TYPES } from "../../node/index.js";
import type { Membership } from "./membership.js";

export interface NodeSummary {
  uid: string;
  labels: Record<string, string>;
  addresses: { type: string; address: string }[];
  kubeletVersion: string;
  ready: boolean;
}

export interface PodSummary {
  namespace: string;
  name: string;
  uid: string;
  images: string[];
  phase: string;
  ready: boolean;
  addresses: string[];
}

/** Null means unknown, which is not the same as none. */
export interface Inventory {
  node: NodeSummary | null;
  pods: PodSummary[] | null;
}

/** Pods start in bursts, and one write covers a whole burst. */
const DEBOUNCE_MS = 500;
const STATUS = ["status", 3] as const;

/** Publishes the inventory from kubelet's views in the cache. It sends no request to the cloud. */
export async function publishInventory(
  catalog: ReadonlyCatalog,
  nodeName: string,
  publish: (inventory: Inventory) => void,
  signal: AbortSignal,
): Promise<void> {
  const notifier = new Notifier();
  const unsubscribe = catalog.changed.add(({ record: { spec } }) => {
    const { group, resource } = spec.query;
    if (spec.identity === NODE_IDENTITY && !group && (resource === "pods" || resource === "nodes")) notifier.notify();
  });
  try {
    while (!signal.aborted) {
      publish({ node: await nodeIn(catalog, nodeName), pods: await podsIn(catalog, nodeName) });
      await notifier.next(signal);
      await sleep(DEBOUNCE_MS, signal);
    }
  } finally {
    unsubscribe();
  }
}

async function nodeIn(catalog: ReadonlyCatalog, name: string): Promise<NodeSummary | null> {
  const views = catalog.about(NODE_IDENTITY, TYPES.Node, name).filter(({ record }) => isWhole(record.representation));
  const found = (await loadViews(views)).flatMap(({ view, objects }) => {
    const item = objects.get(keyOf({ namespace: "", name }));
    return item ? { item, representation: view.record.representation } : [];
  });
  const [newest] = found.sort((a, b) => b.item.version - a.item.version);
  if (!newest) return null;
  const node = readItem(newest.item, newest.representation);
  const status = node.message(STATUS);
  return {
    uid: newest.item.uid,
    labels: Object.fromEntries(node.message(["metadata", 1]).stringMap(["labels", 11])),
    addresses: status
      .messages(["addresses", 5])
      .map((entry) => ({ type: entry.string(["type", 1]), address: entry.string(["address", 2]) })),
    kubeletVersion: status.message(["nodeInfo", 7]).string(["kubeletVersion", 7]),
    ready: isReady(status.messages(["conditions", 4])),
  };
}

async function podsIn(catalog: ReadonlyCatalog, nodeName: string): Promise<PodSummary[] | null> {
  const covers = await coversOf(catalog, NODE_IDENTITY, podsQuery(nodeName), ["protobuf", "json"]);
  const [newest] = covers.sort((a, b) => b.view.record.checkpoint - a.view.record.checkpoint);
  if (!newest) return null;
  return snapshotOf(newest).items.map((item) => summaryOf(item, readItem(item, newest.view.record.representation)));
}

function summaryOf({ namespace, name, uid }: RawObject, pod: Editable): PodSummary {
  const status = pod.message(STATUS);
  const containers = pod.message(["spec", 2]).messages(["containers", 2]);
  return {
    namespace,
    name,
    uid,
    images: containers.map((container) => container.string(["image", 2])),
    phase: status.string(["phase", 1]),
    ready: isReady(status.messages(["conditions", 2])),
    addresses: status.messages(["podIPs", 12]).map((entry) => entry.string(["ip", 1])),
  };
}

function isReady(conditions: Editable[]): boolean {
  return conditions.some((it) => it.string(["type", 1]) === "Ready" && it.string(["status", 2]) === "True");
}

interface MemberOverview extends Inventory {
  name: string;
  /** `unknown` for a member that has stopped, and for all other members while etcd cannot be reached. */
  link: string;
  since?: string;
}

/** The answer to `GET /v1/pool`. `inventories` is by node, this hub's own included. */
export function overviewOf(
  pool: Membership,
  self: { name: string; link: string; since: string },
  inventories: Map<string, Inventory>,
): { name: string; role: string; leader: string | null; members: MemberOverview[] } {
  const links = new Map(pool.roster.members.map(({ node, link, since }) => [node, pool.session && { link, since }]));
  links.set(self.name, { link: self.link, since: self.since });
  const members = [...new Set([...links.keys(), ...inventories.keys()])].sort().map((name) => ({
    name,
    ...(links.get(name) ?? { link: "unknown" }),
    ...(inventories.get(name) ?? { node: null, pods: null }),
  }));
  return { name: pool.name, role: pool.role, leader: pool.leader?.node ?? null, members };
}
