import { changesAnObject, FROM_CLOUD, readObjectAnswer } from "../../cache/index.js";
import { type ResourceRequest, unlessWireError } from "../../kube/index.js";
import type { RequestContext } from "../context.js";
import { asProxyResponse, forward } from "../forward.js";
import { checkDeclaredLength } from "../limits/body.js";
import type { ProxyResponse } from "../response.js";
import { sendWrite } from "./send-write.js";

/**
 * Sends a write to the cloud, and caches the object in its response. `lazy` marks an object that changes constantly and
 * matters little, such as the node's Lease.
 */
export async function answerWrite(context: RequestContext<ResourceRequest>, lazy: boolean): Promise<ProxyResponse> {
  const { request, principal, message, cloud, cache, share, body, attempt } = context;
  // A body that is proxied to a pod, Service or node is not an object, and may have any size.
  if (!request.subresource.startsWith("proxy")) checkDeclaredLength(message);
  if (!body && !changesAnObject(request)) return forward(cloud, context);
  const record = cache.recordWrite({ request, principal, sharedOwner: share?.owner, lazy });
  const sending = sendWrite(cloud, context, { ...attempt, body });
  const reply = await (cache.keeps ? cache.whenVerified(sending) : sending);
  if (reply.kind === "unread") {
    await record({ status: reply.status });
    return reply.answer;
  }
  const { buffered, plain } = reply;
  const asked = request.params.get("includeObject") === "Object" ? "table-objects" : "json";
  const parsed = await (async () => readObjectAnswer(buffered.headers, plain, asked))().catch(unlessWireError);
  await record({ status: reply.status, read: { headers: buffered.headers, body: plain, said: parsed } });
  const isWholeObject =
    parsed?.kind === "object" &&
    buffered.status < 300 &&
    parsed.item.name === request.name &&
    ["", "status"].includes(request.subresource);
  return isWholeObject
    ? {
        ...FROM_CLOUD,
        kind: "object",
        representation: parsed.representation,
        listEnvelope: parsed.listEnvelope,
        item: parsed.item,
        buffered,
      }
    : asProxyResponse(buffered);
}
