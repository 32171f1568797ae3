import {
  ASSIGNMENT_ANNOTATION,
  CONFIRM_ANNOTATION,
  NODEPOOL_LABEL,
  type PoolAssignment,
} from "../../pool-api/index.js";
import type { Job, Writer } from "../job.js";
import { nodeKey } from "../nodes.js";
import { assignmentFor, assignmentForEmptyName } from "./assignment.js";
import { fieldsOf, type PoolNode } from "./pool-nodes.js";
import { leaversOf, nodesOf } from "./state.js";
import type { PoolStore } from "./store.js";

/** Tells each Node what the pools' states say about it, and puts that back if the node changes it. */
export function memberJob(store: PoolStore): Job {
  const { indexes } = store;
  const { nodes, secrets } = indexes;

  async function reconcile(key: string, writer: Writer): Promise<undefined> {
    const node = nodes.get(key);
    if (!node) return;
    const { name, pool } = node.summary;
    let assignment: PoolAssignment | undefined;
    if (pool === "") assignment = assignmentForEmptyName(name);
    else if (pool) {
      const state = indexes.stateSecret(pool) && (await store.load(pool, writer))?.state;
      assignment = state && assignmentFor(state, name);
      // A node that moves keeps its old assignment until it has a new one.
      if (!assignment) return;
      // The tokens below must come from this same state.
      if (state !== indexes.stateSecret(pool)?.summary.state) return;
    }
    const tokens = indexes
      .statesWith(name)
      .flatMap(({ summary }) => (summary.state ? leaversOf(summary.state) : []))
      .flatMap((holder) => (holder.node === name ? (holder.token ?? []) : []));
    const text = assignment && JSON.stringify(assignment);
    // A hub keeps its pool when its Node is made again, until it is asked to confirm that it has none.
    const isStray = !assignment && Boolean(node.summary.acknowledgement?.using);
    const confirm = tokens.sort().join(",") || (isStray ? "none" : undefined);
    const nodepool = nodepoolOf(node.summary);
    if (text === node.summary.assignment && confirm === node.summary.confirm && nodepool === node.summary.nodepool)
      return;
    const metadata = {
      resourceVersion: String(node.version),
      labels: { [NODEPOOL_LABEL]: nodepool ?? null },
      annotations: { [ASSIGNMENT_ANNOTATION]: text ?? null, [CONFIRM_ANNOTATION]: confirm ?? null },
    };
    await store.write(
      nodes,
      { verb: "patch", resource: "nodes", path: `/api/v1/nodes/${name}`, body: { metadata } },
      writer,
    );
    // The pool's job reports the problems of members.
    const [problem] = assignment?.members.length === 0 && text !== node.summary.assignment ? assignment.problems : [];
    if (!problem) return;
    const report = { type: "Warning", reason: "PoolProblem", message: `${problem.message}; ${problem.hint}` } as const;
    await writer.report({ ...node, apiVersion: "v1", kind: "Node" }, report);
  }

  return {
    name: "pool-members",
    indexes: [nodes, secrets],
    follow(enqueue) {
      for (const key of nodes.keys()) enqueue(key);
      return [
        nodes.changed.add(enqueue),
        secrets.changed.add((_key, now, before) => {
          for (const state of [now?.summary.state, before?.summary.state])
            for (const name of state ? nodesOf(state) : []) enqueue(nodeKey(name));
        }),
      ];
    },
    reconcile,
  };
}

/** The label is removed only if it names the managed pool that the node leaves. */
function nodepoolOf({ pool, nodepool, assignment }: PoolNode): string | undefined {
  return pool || (nodepool && fieldsOf(assignment).pool === nodepool ? undefined : nodepool);
}
