/** Totals over groups of nodes. A silent node's last report never counts as healthy. */

import type { Group } from "../fleet-api/index.js";
import { byName, type NodeRecord, podCountsOf, rebootOf, runtimeOf, stateOf } from "./record.js";

export function groupOf(name: string, records: NodeRecord[]): Group {
  const group: Group = {
    name,
    nodes: records.length,
    ...{ online: 0, relayed: 0, offline: 0, unknown: 0, rebootReady: 0, rebootAtRisk: 0, differing: 0 },
    pods: { total: 0, ready: 0, unknown: 0 },
    ...{ survivesOneLoss: "", voters: 0, votersUp: 0 },
  };
  for (const record of records) {
    group[stateOf(record)]++;
    if (rebootOf(record) === "ready") group.rebootReady++;
    if (rebootOf(record) === "at-risk") group.rebootAtRisk++;
    if (runtimeOf(record) === "differs") group.differing++;
    podCountsOf(record, group.pods);
  }
  return group;
}

/** Groups by the value of `label`, or by pool if `label` is empty. */
export function groupsOf(records: NodeRecord[], label: string): Group[] {
  const members = new Map<string, NodeRecord[]>();
  for (const record of records) {
    const { node, pool } = record.status;
    const value = Object.hasOwn(node.labels, label) ? node.labels[label] : "";
    const name = (label ? value : pool.name) ?? "";
    if (!members.get(name)?.push(record)) members.set(name, [record]);
  }
  return [...members]
    .map(([name, group]) => ({ ...groupOf(name, group), ...(name && !label && redundancyOf(group)) }))
    .sort(byName);
}

/** Each node judges by the voters that it reaches, so the worst answer counts. */
function redundancyOf(records: NodeRecord[]): Pick<Group, "survivesOneLoss" | "voters" | "votersUp"> | undefined {
  const answered = records.filter(({ status }) => status.pool.survivesOneLoss);
  const pools = answered.filter(({ presence }) => presence === "reporting").map(({ status }) => status.pool);
  const [last] = answered;
  if (!last) return undefined;
  const worst =
    pools.find(({ survivesOneLoss }) => survivesOneLoss === "no") ??
    pools.find(({ survivesOneLoss }) => survivesOneLoss !== "yes") ??
    pools[0];
  const answer = worst?.survivesOneLoss;
  return {
    survivesOneLoss: answer === "yes" || answer === "no" ? answer : "unknown",
    voters: (worst ?? last.status.pool).voters?.length ?? 0,
    votersUp: worst?.voters?.filter(({ state }) => state === "up").length ?? 0,
  };
}
