import { isDeepStrictEqual } from "node:util";
import type { Cache } from "../cache/index.js";
import { indexBy, type Kind, type Known, ObjectIndex } from "./informer.js";
import type { Job, Report, Writer } from "./job.js";
import { type NodeFacts, nodeKey } from "./nodes.js";
import {
  extended,
  mustCallOffEviction,
  NO_EXECUTE,
  OUTAGE_TAINTS,
  patchBetween,
  restored,
  secondsUntilEviction,
  type Taint,
  type Tolerance,
  type Toleration,
} from "./tolerations.js";

interface PodJson {
  metadata: { annotations?: Record<string, string>; ownerReferences?: { kind: string }[]; deletionTimestamp?: string };
  spec: { nodeName: string; tolerations?: Toleration[] };
}

interface PodFacts extends Tolerance {
  node: string;
  hasAnnotations: boolean;
  /** DaemonSet and mirror pods belong to their node anyway, and a pod that is being deleted is past help. */
  leftAlone: boolean;
}

const PODS: Kind<PodJson, PodFacts> = {
  query: {
    ...{ group: "", version: "v1", resource: "pods", namespace: "", labels: [] },
    fields: [{ field: "spec.nodeName", equal: false, value: "" }],
  },
  representation: "json",
  read: ({ metadata: { annotations = {}, ownerReferences = [], deletionTimestamp }, spec }) => ({
    node: nodeKey(spec.nodeName),
    tolerations: spec.tolerations ?? [],
    originals: Object.fromEntries(Object.entries(annotations).filter(([name]) => ORIGINALS.has(name))),
    hasAnnotations: Object.keys(annotations).length > 0,
    leftAlone:
      deletionTimestamp !== undefined ||
      "kubernetes.io/config.mirror" in annotations ||
      ownerReferences.some(({ kind }) => kind === "DaemonSet"),
  }),
};
const ORIGINALS = new Set(OUTAGE_TAINTS.values());

/** Kubernetes reads only a pod's newest state, so the one that calls an eviction off must last until it is seen. */
const CALL_OFF_MS = 3_000;
const CALLED_OFF: Report = {
  type: "Normal",
  reason: "EvictionRescheduled",
  message: "Autonomy changed during an outage: the scheduled eviction is called off, and the new limit counts from now",
};

/** Extends the tolerations of the pods on autonomous nodes, and restores those of the others. */
export function podJob(cache: Cache, nodes: ObjectIndex<NodeFacts>): Job {
  const pods = new ObjectIndex(cache, PODS);
  const podsOn = indexBy(pods, ({ node }) => [node]);
  const heldUntil = new Map<string, number>();

  return {
    name: "pods",
    informers: [nodes, pods],
    follow(due) {
      heldUntil.clear();
      for (const key of pods.keys()) due(key);
      const stops = [
        pods.changed.add(due),
        nodes.changed.add((key, now, before) => {
          if (!isDeepStrictEqual(now && termsOf(now.facts), before && termsOf(before.facts)))
            for (const pod of podsOn(key)) due(pod);
        }),
      ];
      return () => stops.forEach((stop) => void stop());
    },
    async reconcile(key, writer) {
      const heldMs = (heldUntil.get(key) ?? 0) - performance.now();
      if (heldMs > 0) return heldMs;
      heldUntil.delete(key);
      const pod = pods.get(key);
      const node = pod && nodes.get(pod.facts.node);
      if (!pod || !node || pod.facts.leftAlone) return undefined;
      const { seconds, taints } = termsOf(node.facts);
      const wanted = seconds === undefined ? restored(pod.facts) : extended(pod.facts, seconds, taints);
      if (mustCallOffEviction(pod.facts, wanted, taints)) {
        await write(pod, extended(pod.facts, Infinity, []), CALLED_OFF, writer);
        heldUntil.set(key, performance.now() + CALL_OFF_MS);
        return CALL_OFF_MS;
      }
      await write(pod, wanted, reportOf(wanted, node.name), writer);
      return undefined;
    },
  };
}

/** All that a node means to its pods. */
function termsOf({ autonomySeconds, taints }: NodeFacts): { seconds: number | undefined; taints: Taint[] } {
  return { seconds: autonomySeconds, taints: taints.filter(({ effect }) => effect === NO_EXECUTE) };
}

function reportOf(wanted: Tolerance, nodeName: string): Report {
  if (Object.keys(wanted.originals).length === 0)
    return { type: "Normal", reason: "TolerationsRestored", message: "The pod's own tolerations apply again" };
  const outage = [...OUTAGE_TAINTS.keys()].map((key) => ({ key, effect: NO_EXECUTE }));
  const seconds = secondsUntilEviction(wanted, outage);
  const limit = seconds === Infinity ? "with no limit" : `for ${seconds} s`;
  const message = `Node ${nodeName} is autonomous: the pod stays through an outage ${limit}`;
  return { type: "Normal", reason: "TolerationsExtended", message };
}

async function write(pod: Known<PodFacts>, wanted: Tolerance, report: Report, writer: Writer): Promise<void> {
  const steps = patchBetween(pod.facts, wanted, pod.facts.hasAnnotations);
  if (steps.length === 0) return;
  await writer.patch({
    resource: "pods",
    path: `/api/v1/namespaces/${pod.namespace}/pods/${pod.name}`,
    body: [{ op: "replace", path: "/metadata/resourceVersion", value: String(pod.version) }, ...steps],
  });
  await writer.report({ ...pod, apiVersion: "v1", kind: "Pod" }, report);
}
