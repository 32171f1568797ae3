import { hasEnded, type NodeState, type NodeView, type Pod, type PodCounts, type Status } from "../fleet-api/index.js";

/** What the collector holds of one node. It never changes: a change makes another. */
export interface NodeRecord extends NodeState {
  name: string;
  /** The store's count of changes when it was made. */
  change: number;
  /** When it was made, or for a silent node when that was last heard. In ms since 1970, as are the silences. */
  seenAt: number;
  /** `awaited` has not been heard since the collector started, and has not had the time to be. */
  presence: "reporting" | "awaited" | "silent";
  /** Past ones, oldest first. */
  silences: { from: number; until: number }[];
}

export function stateOf({ presence, status }: NodeRecord): NodeView["state"] {
  return presence === "reporting" ? status.cloud.state : "unknown";
}

export function rebootOf({ presence, status: { autonomy } }: NodeRecord): NodeView["reboot"] {
  if (presence !== "reporting") return "unknown";
  if (!autonomy.enabled) return "off";
  return autonomy.ready ? "ready" : "at-risk";
}

export function runtimeOf({ presence, status }: NodeRecord): Status["runtime"]["state"] {
  return presence === "reporting" ? status.runtime.state : "unknown";
}

export function workloadOf({ namespace, owner }: Pod): string {
  return owner && `${namespace}/${owner}`;
}

/** An offline node may still reach the collector, but its pods' statuses stand still: kubelet cannot write them. */
export function knowsItsPods({ presence, status }: NodeRecord): boolean {
  return presence === "reporting" && status.cloud.state !== "offline" && status.hub.podsKnown;
}

export function countPod(counts: PodCounts, pod: Pod, record: NodeRecord): void {
  counts.total++;
  if (!knowsItsPods(record)) counts.unknown++;
  else if (pod.ready) counts.ready++;
}

export function podCountsOf(record: NodeRecord, counts: PodCounts = { total: 0, ready: 0, unknown: 0 }): PodCounts {
  for (const pod of record.pods) if (!hasEnded(pod)) countPod(counts, pod, record);
  return counts;
}

/** By code unit, so that the order is the same in every locale. */
export function byName(a: { name: string }, b: { name: string }): number {
  return a.name < b.name ? -1 : Number(a.name > b.name);
}
