import { isDeepStrictEqual } from "node:util";
import type { Cache } from "../cache/index.js";
import { everyOf, TYPES } from "../node/index.js";
import type { Job, Report, Writer } from "./job.js";
import { type NodeSummary, nodeKey } from "./nodes.js";
import { type IndexedObject, type IndexSpec, indexBy, ObjectIndex } from "./object-index.js";
import {
  extended,
  mustCancelEviction,
  NO_EXECUTE,
  OUTAGE_TAINTS,
  type PodTolerations,
  patchBetween,
  restored,
  secondsUntilEviction,
  type Taint,
  type Toleration,
} from "./tolerations.js";

interface PodJson {
  metadata: { annotations?: Record<string, string>; ownerReferences?: { kind: string }[]; deletionTimestamp?: string };
  spec: { nodeName: string; tolerations?: Toleration[] };
}

interface PodSummary extends PodTolerations {
  node: string;
  hasAnnotations: boolean;
  /** DaemonSet and mirror pods stay on their node anyway, and a pod that is being deleted cannot be kept. */
  isExempt: boolean;
}

const PODS: IndexSpec<PodJson, PodSummary> = {
  query: { ...everyOf(TYPES.Pod), fields: [{ field: "spec.nodeName", equal: false, value: "" }] },
  representation: "json",
  summarize: ({ metadata: { annotations = {}, ownerReferences = [], deletionTimestamp }, spec }) => ({
    node: nodeKey(spec.nodeName),
    tolerations: spec.tolerations ?? [],
    originals: Object.fromEntries(Object.entries(annotations).filter(([name]) => ORIGINALS.has(name))),
    hasAnnotations: Object.keys(annotations).length > 0,
    isExempt:
      deletionTimestamp !== undefined ||
      "kubernetes.io/config.mirror" in annotations ||
      ownerReferences.some(({ kind }) => kind === "DaemonSet"),
  }),
};
const ORIGINALS = new Set(OUTAGE_TAINTS.values());

/** Kubernetes reads only a pod's newest state, so the state that cancels an eviction is held until it has been seen. */
const CANCEL_HOLD_MS = 3_000;
const EVICTION_CANCELLED: Report = {
  type: "Normal",
  reason: "EvictionRescheduled",
  message: "Autonomy changed during an outage: the scheduled eviction is called off, and the new limit counts from now",
};

/** Extends the tolerations of the pods on autonomous nodes, and restores those of the others. */
export function podJob(cache: Cache, nodes: ObjectIndex<NodeSummary>): Job {
  const pods = new ObjectIndex(cache, PODS);
  const podsOn = indexBy(pods, ({ node }) => [node]);
  const heldUntil = new Map<string, number>();

  return {
    name: "pods",
    indexes: [nodes, pods],
    follow(enqueue) {
      heldUntil.clear();
      for (const key of pods.keys()) enqueue(key);
      return [
        pods.changed.add(enqueue),
        nodes.changed.add((key, now, before) => {
          if (!isDeepStrictEqual(now && evictionRulesOf(now.summary), before && evictionRulesOf(before.summary)))
            for (const pod of podsOn(key)) enqueue(pod);
        }),
      ];
    },
    async reconcile(key, writer) {
      const heldMs = (heldUntil.get(key) ?? 0) - performance.now();
      if (heldMs > 0) return heldMs;
      heldUntil.delete(key);
      const pod = pods.get(key);
      const node = pod && nodes.get(pod.summary.node);
      if (!pod || !node || pod.summary.isExempt) return undefined;
      const { seconds, taints } = evictionRulesOf(node.summary);
      const wanted = seconds === undefined ? restored(pod.summary) : extended(pod.summary, seconds, taints);
      if (mustCancelEviction(pod.summary, wanted, taints)) {
        await write(pod, extended(pod.summary, Infinity, []), EVICTION_CANCELLED, writer);
        heldUntil.set(key, performance.now() + CANCEL_HOLD_MS);
        return CANCEL_HOLD_MS;
      }
      await write(pod, wanted, reportOf(wanted, node.name), writer);
      return undefined;
    },
  };
}

/** The parts of a node that decide when its pods are evicted. */
function evictionRulesOf({ autonomySeconds, taints }: NodeSummary): { seconds: number | undefined; taints: Taint[] } {
  return { seconds: autonomySeconds, taints: taints.filter(({ effect }) => effect === NO_EXECUTE) };
}

function reportOf(wanted: PodTolerations, nodeName: string): Report {
  if (Object.keys(wanted.originals).length === 0)
    return { type: "Normal", reason: "TolerationsRestored", message: "The pod's own tolerations apply again" };
  const outage = [...OUTAGE_TAINTS.keys()].map((key) => ({ key, effect: NO_EXECUTE }));
  const seconds = secondsUntilEviction(wanted, outage);
  const limit = seconds === Infinity ? "with no limit" : `for ${seconds} s`;
  const message = `Node ${nodeName} is autonomous: the pod stays through an outage ${limit}`;
  return { type: "Normal", reason: "TolerationsExtended", message };
}

async function write(
  pod: IndexedObject<PodSummary>,
  wanted: PodTolerations,
  report: Report,
  writer: Writer,
): Promise<void> {
  const steps = patchBetween(pod.summary, wanted, pod.summary.hasAnnotations);
  if (steps.length === 0) return;
  await writer.patch({
    resource: "pods",
    path: `/api/v1/namespaces/${pod.namespace}/pods/${pod.name}`,
    body: [{ op: "replace", path: "/metadata/resourceVersion", value: String(pod.version) }, ...steps],
  });
  await writer.report({ ...pod, apiVersion: "v1", kind: "Pod" }, report);
}
