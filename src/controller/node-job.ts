import { STATUS_LABEL } from "../autonomy/index.js";
import type { Cache } from "../cache/index.js";
import { DRILL_TAINT } from "../drill/index.js";
import { keyOf } from "../kube/index.js";
import { everyOf } from "../node/index.js";
import type { Job, Report } from "./job.js";
import { type NodeSummary, nodeKey } from "./nodes.js";
import { type IndexSpec, ObjectIndex } from "./object-index.js";
import type { Taint } from "./tolerations.js";

const LEASE_TYPE = { group: "coordination.k8s.io", version: "v1", resource: "leases" };
const LEASE_NAMESPACE = "kube-node-lease";
const DELEGATED_TAINT = { key: "node.openyurt.io/unschedulable", value: "true", effect: "NoSchedule" };
/** A node writes its drill's deadline itself, and a timer cannot hold every such time. */
const MAX_REQUEUE_MS = 3_600_000;

/** A Lease's summary is whether another node relayed the heartbeat. */
const LEASES: IndexSpec<{ metadata: { annotations?: Record<string, string> } }, boolean> = {
  query: { ...everyOf(LEASE_TYPE), namespace: LEASE_NAMESPACE },
  representation: "metadata-json",
  summarize: ({ metadata }) => metadata.annotations?.["openyurt.io/delegate-heartbeat"] === "true",
};

/** An offline node cannot withdraw its `True` condition, so the annotation overrides it. */
function labelFor({ condition, autonomySeconds }: NodeSummary): string | undefined {
  if (condition === undefined) return undefined;
  if (condition === "False" || autonomySeconds === undefined) return "false";
  return condition === "True" ? "true" : "unknown";
}

/** Keeps each node's label in step with its condition, and its taints with its Lease and its drill. */
export function nodeJob(cache: Cache, nodes: ObjectIndex<NodeSummary>): Job {
  const leases = new ObjectIndex(cache, LEASES);
  return {
    name: "nodes",
    indexes: [nodes, leases],
    follow(enqueue) {
      for (const key of nodes.keys()) enqueue(key);
      return [
        nodes.changed.add(enqueue),
        leases.changed.add((_key, now, before) => enqueue(nodeKey((now ?? before)?.name ?? ""))),
      ];
    },
    async reconcile(key, writer) {
      const node = nodes.get(key);
      if (!node) return undefined;
      const label = labelFor(node.summary);
      const isDelegated = leases.get(keyOf({ namespace: LEASE_NAMESPACE, name: node.name }))?.summary ?? false;
      const drillMs = node.summary.drillUntil - Date.now();
      const requeueMs = drillMs > 0 ? Math.min(drillMs, MAX_REQUEUE_MS) : undefined;
      const { taints } = node.summary;
      const changes = [
        { taint: DELEGATED_TAINT, isWanted: isDelegated, report: taintReport },
        { taint: DRILL_TAINT, isWanted: drillMs > 0, report: drillReport },
      ].filter(({ taint, isWanted }) => isWanted !== taints.some((each) => isSameTaint(each, taint)));
      const wanted = [
        ...taints.filter((each) => !changes.some(({ taint }) => isSameTaint(each, taint))),
        ...changes.flatMap(({ taint, isWanted }) => (isWanted ? taint : [])),
      ];
      const [relabel, retaint] = [label !== node.summary.label, changes.length > 0];
      if (!relabel && !retaint) return requeueMs;
      await writer.patch({
        resource: "nodes",
        path: `/api/v1/nodes/${node.name}`,
        body: {
          metadata: {
            resourceVersion: String(node.version),
            ...(relabel && { labels: { [STATUS_LABEL]: label ?? null } }),
          },
          ...(retaint && { spec: { taints: wanted } }),
        },
      });
      const subject = { ...node, apiVersion: "v1", kind: "Node" };
      if (relabel) await writer.report(subject, labelReport(label));
      for (const { report, isWanted } of changes) await writer.report(subject, report(isWanted));
      return requeueMs;
    },
  };
}

function isSameTaint(a: Taint, b: Taint): boolean {
  return a.key === b.key && a.effect === b.effect;
}

function drillReport(isRunning: boolean): Report {
  return isRunning
    ? { type: "Normal", reason: "DrillStarted", message: "It rehearses an outage, so it gets no new pods" }
    : { type: "Normal", reason: "DrillEnded", message: "Its drill is over, so it may get new pods" };
}

function labelReport(label: string | undefined): Report {
  const message = `The label ${STATUS_LABEL} is ${label ? `now ${label}` : "removed"}`;
  return { type: label === "unknown" ? "Warning" : "Normal", reason: "AutonomyStatusChanged", message };
}

function taintReport(isDelegated: boolean): Report {
  const message = isDelegated
    ? "Another node carries its heartbeat, so it gets no new pods"
    : "Its heartbeat is no longer delegated, so it may get new pods";
  return isDelegated
    ? { type: "Warning", reason: "HeartbeatDelegated", message }
    : { type: "Normal", reason: "HeartbeatDirect", message };
}
