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

export interface TopicRequest {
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
  /** The topic acts on a node, and so cannot be watched. */
  isAction?: boolean;
  fetch(request: TopicRequest): Promise<{ value: unknown; text: string }>;
}

/** This many nodes fill a screen. `edgehub fleet nodes` lists them all. */
const MAX_IN_OVERVIEW = 30;
const MAX_PODS = 15_000;

function shown<Value>(
  get: (request: TopicRequest) => Promise<Value>,
  text: (value: Value, argument: string) => string,
): Topic["fetch"] {
  return async (request) => {
    const value = await get(request);
    return { value, text: text(value, request.argument) };
  };
}

function ofNode(method: string, suffix: string, text: (node: NodeView) => string): Topic["fetch"] {
  return shown(
    ({ client, argument }) => client.call<NodeView>(method, `v1/nodes/${encodeURIComponent(argument)}${suffix}`),
    text,
  );
}

async function overview({ client, selection }: TopicRequest) {
  const fieldSelector = [selection.fieldSelector, "attention=true"].filter(Boolean).join(",");
  const query = { ...selection, fieldSelector, summary: "true", limit: String(MAX_IN_OVERVIEW) };
  return {
    pools: await client.call<GroupList>("GET", "v1/pools", selection),
    workloads: await client.call<WorkloadList>("GET", "v1/workloads", selection),
    attention: await client.call<NodeList>("GET", "v1/nodes", query),
  };
}

export const TOPICS = new Map<string, Topic>([
  [
    "overview",
    {
      help: "Pools, workloads, and the nodes that need attention. The default",
      fetch: shown(overview, ({ pools, workloads, attention: { items, total } }) => {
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
      fetch: shown(
        ({ client, selection, json }) => client.nodes({ ...selection, summary: String(!json) }),
        ({ items }) => nodesTable(items),
      ),
    },
  ],
  [
    "pools",
    {
      help: "Totals by pool",
      fetch: shown(
        ({ client, selection }) => client.call<GroupList>("GET", "v1/pools", selection),
        (groups) => groupsTable(groups, "POOL"),
      ),
    },
  ],
  [
    "label",
    {
      help: "Totals by that label's value",
      argument: "KEY",
      fetch: shown(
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
      fetch: shown(
        ({ client, selection }) => client.call<WorkloadList>("GET", "v1/workloads", selection),
        workloadsTable,
      ),
    },
  ],
  [
    "workload",
    {
      help: "One workload's pods, those that delay its rollout first",
      argument: "NAME",
      fetch: shown(({ client, selection, argument }) => {
        const query = { ...selection, limit: String(MAX_PODS) };
        return client.call<PodList>("GET", `v1/workloads/${encodeURIComponent(argument)}`, query);
      }, workloadText),
    },
  ],
  [
    "outages",
    {
      help: "Times when nodes were offline, relayed or silent",
      fetch: shown(
        ({ client, selection, seconds }) =>
          client.call<OutageList>("GET", "v1/outages", { ...selection, seconds: String(seconds) }),
        outagesTable,
      ),
    },
  ],
  ["node", { help: "One node and its pods", argument: "NAME", fetch: ofNode("GET", "", nodeText) }],
  [
    "snapshot",
    {
      help: "Ask a node for its state now",
      argument: "NAME",
      isAction: true,
      fetch: ofNode("POST", "/snapshot", nodeText),
    },
  ],
  [
    "check",
    {
      help: "Have a node check now that it would survive a reboot",
      argument: "NAME",
      isAction: true,
      fetch: ofNode("POST", "/check", nodeText),
    },
  ],
  [
    "retire",
    {
      help: "Forget a node that has stopped reporting",
      argument: "NAME",
      isAction: true,
      fetch: ofNode("DELETE", "", retiredText),
    },
  ],
]);
