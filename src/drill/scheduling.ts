/**
 * Keeps new pods off the Node. It asks the controller for a taint, which ends by itself and leaves cordons alone. Where
 * no controller answers, it cordons the Node. Both use server-side apply, so the release removes only what is ours.
 */
import { sleep } from "../base/index.js";
import { type Api, hasStatus } from "../cache/index.js";
import { resourcePath } from "../kube/index.js";
import { TYPES } from "../node/index.js";
import { DRILL_ANNOTATION, DRILL_TAINT, type DrillSummary } from "./contract.js";
import { getNode, type NodeJson } from "./objects.js";

export interface NodeRef {
  name: string;
  /** Without it, an apply would create a Node that was deleted. */
  uid: string;
}

/** A running controller needs a few milliseconds. */
const TAINT_WAIT = { ms: 2_000, pauseMs: 250 };

export async function holdNode(
  api: Api,
  node: NodeRef,
  until: Date,
  signal: AbortSignal,
): Promise<DrillSummary["scheduling"]> {
  const annotations = { [DRILL_ANNOTATION]: until.toISOString() };
  let { spec } = await apply(api, node, { annotations }, signal);
  const isTainted = (): boolean => spec?.taints?.some(({ key }) => key === DRILL_TAINT.key) ?? false;
  for (const end = performance.now() + TAINT_WAIT.ms; !isTainted() && performance.now() < end; ) {
    await sleep(TAINT_WAIT.pauseMs, signal);
    ({ spec } = await getNode(api, node.name, signal));
  }
  if (isTainted()) return "tainted";
  if (spec?.unschedulable) return "already cordoned";
  await apply(api, node, { annotations, spec: { unschedulable: true } }, signal);
  return "cordoned";
}

export async function releaseNode(api: Api, node: NodeRef, signal: AbortSignal): Promise<void> {
  await apply(api, node, {}, signal).catch((error) => {
    const isNodeGone = [404, 409, 422].some((status) => hasStatus(error, status));
    if (!isNodeGone) throw error;
  });
}

function apply(
  api: Api,
  node: NodeRef,
  { annotations, spec }: { annotations?: object; spec?: object },
  signal: AbortSignal,
): Promise<NodeJson> {
  const path = `${resourcePath(TYPES.Node, "", node.name)}?fieldManager=edgehub-drill&force=true`;
  const body = { apiVersion: "v1", kind: "Node", metadata: { ...node, annotations }, spec };
  const contentType = "application/apply-patch+yaml";
  return api({ verb: "patch", resource: "nodes", path, contentType, body }, signal) as Promise<NodeJson>;
}
