import { uptime } from "node:os";
import { expect } from "vitest";
import type { Json, LabNode } from "../lab/index.js";
import { SHOP_LIMIT_MS, type Shop } from "./shop.js";
import { REPLICAS, SHOP_HOST, tillOn } from "./workloads.js";

export const soon = <Value>(read: () => Value) => expect.poll(read, { timeout: SHOP_LIMIT_MS, interval: 1000 });

export const conditionOf = ({ status }: Json, type: string) =>
  status.conditions.find((each: Json) => each.type === type)?.status;

/** The ID of each running container, which is new after a restart, by its pod's name. */
export const containersIn = (nodes: LabNode[]) =>
  Object.fromEntries(nodes.flatMap((node) => node.containers().map(({ pod, id }) => [pod, id])));

export async function expectNoAlarm({ cp, nodes }: Shop): Promise<void> {
  for (const node of nodes) {
    const verdict = async () => {
      const { autonomy, problems } = await node.hub.status();
      const condition = conditionOf(await cp.admin.get(`/api/v1/nodes/${node.nodeName}`), "Autonomy");
      return { unchecked: [], ...autonomy, hubProblems: problems, condition };
    };
    await soon(verdict).toMatchObject({ ready: true, problems: [], unchecked: [], hubProblems: [], condition: "True" });
  }
}

/** Seconds on the clock that the host and the pods share. */
export const now = (): number => uptime();

export interface Visit {
  startedAt: number;
  endedAt: number;
  isServed: boolean;
}

/** Makes the customer's check four times a second from the node's till. A visit that hangs holds up no later one. */
export async function recordVisits(node: LabNode, seconds: number): Promise<Visit[]> {
  const script = `
visit() {
  read started _ < /proc/uptime
  page=$(timeout 2 wget -q -O - http://${SHOP_HOST}/ 2>&1)
  read ended _ < /proc/uptime
  echo "$started $ended" $page
}
for _ in $(seq ${seconds * 4}); do visit & sleep 0.25; done
wait`;
  const { stdout } = await node.runInPod(tillOn(node), script);
  return stdout
    .trim()
    .split("\n")
    .map((line) => line.split(" "))
    .map(([started, ended, word]) => ({ startedAt: +started, endedAt: +ended, isServed: REPLICAS.includes(word) }));
}

/** When the first visit ended of those after which none failed. Infinite if the last one failed. */
export function servedAgainAt(visits: Visit[]): number {
  const lastFailure = Math.max(0, ...visits.filter(({ isServed }) => !isServed).map(({ startedAt }) => startedAt));
  return Math.min(...visits.filter(({ startedAt }) => startedAt > lastFailure).map(({ endedAt }) => endedAt));
}
