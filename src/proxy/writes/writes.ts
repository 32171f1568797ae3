import { changesAnObject, FROM_CLOUD, readObjectAnswer } from "../../cache/index.js";
import { type ResourceRequest, unlessWireError } from "../../kube/index.js";
import type { RequestContext } from "../context.js";
import { forward, passOn } from "../forward.js";
import { checkDeclaredLength } from "../limits/body.js";
import type { ProxyResponse } from "../response.js";
import { sendWrite } from "./send-write.js";

/** Sends a write to the cloud, and keeps what its answer shows. `lazy` objects change all the time and matter little. */
export async function answerWrite(context: RequestContext<ResourceRequest>, lazy: boolean): Promise<ProxyResponse> {
  const { request, principal, message, cloud, cache, share, body, attempt } = context;
  // What a pod, Service or node is sent through the API server is no object, and may be of any size.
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
  const said = await (async () => readObjectAnswer(buffered.headers, plain, asked))().catch(unlessWireError);
  await record({ status: reply.status, read: { headers: buffered.headers, body: plain, said } });
  const isWholeObject =
    said?.kind === "object" &&
    buffered.status < 300 &&
    said.item.name === request.name &&
    ["", "status"].includes(request.subresource);
  return isWholeObject
    ? {
        ...FROM_CLOUD,
        kind: "object",
        representation: said.representation,
        listEnvelope: said.listEnvelope,
        item: said.item,
        buffered,
      }
    : passOn(buffered);
}
