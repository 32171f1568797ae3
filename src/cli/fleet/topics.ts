/** What `edgehub fleet` can show or do. */
import type { GroupList, NodeList, NodeView, OutageList, PodList, WorkloadList } from "../../fleet-api/index.js";
import type { CollectorClient, Query } from "./client.js";
import {
  groupsTable,
  nodesTable,
  nodeText,
  outagesTable,
  retiredText,
  workloadsTable,
  workloadText,
} from "./tables.js";

export interface Question {
  client: CollectorClient;
  selection: Query;
  argument: string;
  /** How far back outages go. */
  seconds: number;
  json: boolean;
}

export interface Topic {
  help: string;
  argument?: string;
  /** It acts on a node, and so cannot be watched. */
  acts?: boolean;
  answer(question: Question): Promise<{ value: unknown; text: string }>;
}

/** A screenful. `edgehub fleet nodes` has them all. */
const MAX_IN_OVERVIEW = 30;
const MAX_PODS = 15_000;

function shown<Value>(
  get: (question: Question) => Promise<Value>,
  text: (value: Value, argument: string) => string,
): Topic["answer"] {
  return async (question) => {
    const value = await get(question);
    return { value, text: text(value, question.argument) };
  };
}

function ofNode(method: string, suffix: string, text: (node: NodeView) => string): Topic["answer"] {
  return shown(
    ({ client, argument }) => client.call<NodeView>(method, `v1/nodes/${encodeURIComponent(argument)}${suffix}`),
    text,
  );
}

async function overview({ client, selection }: Question) {
  const fieldSelector = [selection.fieldSelector, "attention=true"].filter(Boolean).join(",");
  const worrying = { ...selection, fieldSelector, summary: "true", limit: String(MAX_IN_OVERVIEW) };
  return {
    pools: await client.call<GroupList>("GET", "v1/pools", selection),
    workloads: await client.call<WorkloadList>("GET", "v1/workloads", selection),
    attention: await client.call<NodeList>("GET", "v1/nodes", worrying),
  };
}

export const TOPICS = new Map<string, Topic>([
  [
    "overview",
    {
      help: "Pools, workloads, and the nodes that need attention. The default",
      answer: shown(overview, ({ pools, workloads, attention: { items, total } }) => {
        if (pools.all.nodes === 0) return "No nodes.\n";
        const nodes = total > 0 ? nodesTable(items, total) : "No node needs attention.\n";
        return [groupsTable(pools, "POOL"), workloadsTable(workloads), nodes].join("\n");
      }),
    },
  ],
  [
    "nodes",
    {
      help: "Every node",
      answer: shown(
        ({ client, selection, json }) => client.nodes({ ...selection, summary: String(!json) }),
        ({ items }) => nodesTable(items),
      ),
    },
  ],
  [
    "pools",
    {
      help: "Sums by pool",
      answer: shown(
        ({ client, selection }) => client.call<GroupList>("GET", "v1/pools", selection),
        (groups) => groupsTable(groups, "POOL"),
      ),
    },
  ],
  [
    "label",
    {
      help: "Sums by that label's value",
      argument: "KEY",
      answer: shown(
        ({ client, selection, argument }) =>
          client.call<GroupList>("GET", `v1/labels/${encodeURIComponent(argument)}`, selection),
        (groups, key) => groupsTable(groups, key.toUpperCase()),
      ),
    },
  ],
  [
    "workloads",
    {
      help: "How far each rollout has got",
      answer: shown(
        ({ client, selection }) => client.call<WorkloadList>("GET", "v1/workloads", selection),
        workloadsTable,
      ),
    },
  ],
  [
    "workload",
    {
      help: "Its pods, those that hold it up first",
      argument: "NAME",
      answer: shown(({ client, selection, argument }) => {
        const query = { ...selection, limit: String(MAX_PODS) };
        return client.call<PodList>("GET", `v1/workloads/${encodeURIComponent(argument)}`, query);
      }, workloadText),
    },
  ],
  [
    "outages",
    {
      help: "Times when nodes were offline, relayed or silent",
      answer: shown(
        ({ client, selection, seconds }) =>
          client.call<OutageList>("GET", "v1/outages", { ...selection, seconds: String(seconds) }),
        outagesTable,
      ),
    },
  ],
  ["node", { help: "One node and its pods", argument: "NAME", answer: ofNode("GET", "", nodeText) }],
  [
    "snapshot",
    {
      help: "Ask a node for its state now",
      argument: "NAME",
      acts: true,
      answer: ofNode("POST", "/snapshot", nodeText),
    },
  ],
  [
    "check",
    {
      help: "Have a node check now that it would survive a reboot",
      argument: "NAME",
      acts: true,
      answer: ofNode("POST", "/check", nodeText),
    },
  ],
  [
    "retire",
    {
      help: "Forget a node that has stopped reporting",
      argument: "NAME",
      acts: true,
      answer: ofNode("DELETE", "", retiredText),
    },
  ],
]);
