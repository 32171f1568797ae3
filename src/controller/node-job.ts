import { STATUS_LABEL } from "../autonomy/index.js";
import type { Cache } from "../cache/index.js";
import { keyOf } from "../kube/index.js";
import { everyOf } from "../node/index.js";
import type { Job, Report } from "./job.js";
import { type NodeSummary, nodeKey } from "./nodes.js";
import { type IndexSpec, ObjectIndex } from "./object-index.js";

const LEASE_TYPE = { group: "coordination.k8s.io", version: "v1", resource: "leases" };
const LEASE_NAMESPACE = "kube-node-lease";
const DELEGATED_TAINT = { key: "node.openyurt.io/unschedulable", value: "true", effect: "NoSchedule" };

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

/** Keeps each node's label in step with its condition, and its taint with its Lease. */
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
      const { taints } = node.summary;
      const others = taints.filter(
        ({ key, effect }) => key !== DELEGATED_TAINT.key || effect !== DELEGATED_TAINT.effect,
      );
      const [relabel, retaint] = [label !== node.summary.label, isDelegated !== others.length < taints.length];
      if (!relabel && !retaint) return undefined;
      await writer.patch({
        resource: "nodes",
        path: `/api/v1/nodes/${node.name}`,
        body: {
          metadata: {
            resourceVersion: String(node.version),
            ...(relabel && { labels: { [STATUS_LABEL]: label ?? null } }),
          },
          ...(retaint && { spec: { taints: isDelegated ? [...others, DELEGATED_TAINT] : others } }),
        },
      });
      const subject = { ...node, apiVersion: "v1", kind: "Node" };
      if (relabel) await writer.report(subject, labelReport(label));
      if (retaint) await writer.report(subject, taintReport(isDelegated));
      return undefined;
    },
  };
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
