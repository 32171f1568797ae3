/** Sends one change to the cloud, with the verb and subresource that its author used. */
import { isDeepStrictEqual } from "node:util";
import { nodePrincipal, type Principal } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import {
  acceptHeader,
  asObject,
  codecFor,
  failure,
  groupResource,
  JSON_TYPE,
  parseObject,
  resourcePath,
} from "../../kube/index.js";
import { driversOf, KINDS, withEdits } from "../local/objects.js";
import type { Change, Edits } from "./changes.js";
import { type Outgoing, type Reply, send } from "./sending.js";

/** After this many conflicts in a row, the change waits for the next round. */
const MAX_CONFLICTS = 3;

export async function sendChange(cloud: Cloud, change: Change, author: Principal): Promise<Reply> {
  const { resource, namespace, name, uid, subresource, fieldManager, userAgent, edits } = change;
  const { type } = KINDS[resource];
  const path = resourcePath(type, namespace, name);
  const query = fieldManager ? `?${new URLSearchParams({ fieldManager })}` : "";
  const write = (outgoing: Pick<Outgoing, "method" | "body" | "contentType">): Promise<Reply> =>
    send(cloud, author, {
      ...outgoing,
      path: `${path}${subresource && `/${subresource}`}${query}`,
      resource: groupResource(type),
      userAgent,
    });

  /** Applies the edits to the cloud's current object. The node reads it, as the author may only be allowed to write. */
  const update = async (wanted: (current: Buffer) => Edits | undefined): Promise<Reply> => {
    const reader = { ...nodePrincipal("edgehub"), requireReady: author.requireReady };
    for (let conflicts = 0; conflicts < MAX_CONFLICTS; conflicts++) {
      const read = await send(cloud, reader, { method: "GET", path, resource: groupResource(type), accept: JSON_TYPE });
      const current = read.status === 200 ? codecFor("json").readObject(read.body) : undefined;
      if (current?.kind !== "object") return read;
      if (uid && current.item.uid !== uid) return replyOf(404, "the pod was replaced by another of the same name");
      const next = wanted(read.body);
      if (!next) return read;
      const reply = await write({ method: "PUT", body: withEdits(current.item, "json", next).raw });
      if (reply.status !== 409) return reply;
    }
    return replyOf(503, "the object keeps changing");
  };

  if (resource === "csinodes") {
    const removed = await update((current) => removalOfReplaced(current, edits));
    return removed.status === 200 ? update(() => edits) : removed;
  }
  if (change.verb === "update") return update(() => edits);
  const patch = { metadata: { uid, labels: edits.labels, annotations: edits.annotations } };
  return write({
    method: "PATCH",
    contentType: "application/merge-patch+json",
    body: Buffer.from(JSON.stringify(patch)),
  });
}

/** Whether the change is to a pod that the cloud no longer has on this node. False if the cloud does not say. */
export async function isPodGone(cloud: Cloud, nodeName: string, { namespace, name, uid }: Change): Promise<boolean> {
  if (!uid) return false;
  const query = new URLSearchParams({ fieldSelector: `spec.nodeName=${nodeName},metadata.name=${name}` });
  const { status, body } = await send(cloud, nodePrincipal("edgehub"), {
    method: "GET",
    path: `${resourcePath(KINDS.pods.type, namespace)}?${query}`,
    resource: "pods",
    accept: acceptHeader("metadata-json", true),
  });
  const pods = status === 200 ? Object.values(asObject(parseObject(body).items)) : undefined;
  return pods?.every((pod) => asObject(asObject(pod).metadata).uid !== uid) ?? false;
}

/** A driver's entry is immutable, so one that registered again with other values must be removed first. */
function removalOfReplaced(csiNode: Buffer, { drivers }: Edits): Edits | undefined {
  const replaced = Object.entries(driversOf(parseObject(csiNode))).filter(
    ([name, held]) => Object.hasOwn(drivers, name) && drivers[name] && !isDeepStrictEqual(drivers[name], held),
  );
  const removals = Object.fromEntries(replaced.map(([name]) => [name, null]));
  return replaced.length > 0 ? { labels: {}, annotations: {}, drivers: removals } : undefined;
}

function replyOf(status: 404 | 503, message: string): Reply {
  return { status, body: Buffer.from(JSON.stringify(failure(status, message))) };
}
