import { type ControlPlane, type Json, until } from "../lab/index.js";

export const SWITCH = "node.beta.openyurt.io/autonomy";
export const DURATION = "node.openyurt.io/autonomy-duration";
export const ON = { annotations: { [SWITCH]: "true" } };
export const STRATEGIC = { "content-type": "application/strategic-merge-patch+json" };

export async function conditionOf(cp: ControlPlane, nodeName: string, type = "Autonomy"): Promise<Json> {
  const { status } = await cp.admin.get(`/api/v1/nodes/${nodeName}`);
  return status.conditions?.find((condition) => condition.type === type);
}

export async function untilCondition(cp: ControlPlane, nodeName: string, status: string, message = "", ms = 60_000) {
  let last: Json;
  return until(
    async () => {
      last = await conditionOf(cp, nodeName);
      return last?.status === status && (last.message ?? "").includes(message) && last;
    },
    () => `Autonomy to be ${status} with "${message}"; it is ${JSON.stringify(last)}`,
    ms,
  );
}

export function annotate(cp: ControlPlane, nodeName: string, annotations: Record<string, string | null>) {
  return cp.admin.patch(`/api/v1/nodes/${nodeName}`, { metadata: { annotations } });
}

/** The node's requests as the API server received them. */
export function requestsOf(cp: ControlPlane, nodeName: string): Json[] {
  return cp
    .auditLog()
    .filter(({ stage, user }) => stage === "RequestReceived" && user.username === `system:node:${nodeName}`);
}

/** What the hub asked of its own accord, rather than passed on. */
export function isHubsOwn({ userAgent }: Json): boolean {
  return !userAgent?.startsWith("kubelet/");
}

export function isNodePatch({ verb, objectRef }: Json): boolean {
  return verb === "patch" && objectRef?.resource === "nodes";
}
