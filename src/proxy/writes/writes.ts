import { readObjectAnswer, type Asker, changesAnObject, forgetTouched, noteOutcome } from "../../cache/index.js";
import type { ResourceRequest } from "../../kube/index.js";
import { type Answer, FROM_CLOUD } from "../response.js";
import type { Exchange } from "../context.js";
import { forward, passOn, unlessWireError } from "../forward.js";
import { checkDeclaredLength } from "../limits/body.js";
import { sendWrite } from "./send-write.js";

/** Sends a write to the cloud, and keeps what its answer shows. `lazy` objects change all the time and matter little. */
export async function answerWrite(exchange: Exchange<ResourceRequest>, lazy: boolean): Promise<Answer> {
  const { request, asker, message, cloud, cache, share, body, attempt } = exchange;
  // What a pod, Service or node is sent through the API server is no object, and may be of any size.
  if (!request.subresource.startsWith("proxy")) checkDeclaredLength(message);
  if (!body && !changesAnObject(request)) return forward(cloud, exchange);
  const owners = share && share.owner.identity !== asker.identity ? [asker, share.owner] : [asker];
  const outcomes = owners.map((owner) => ({
    cache,
    owner,
    request,
    lazy,
    highWater: cache.singles.highWater(owner.identity, request),
  }));
  const sending = sendWrite(cloud, exchange, { ...attempt, body });
  const reply = await (cache.keeps ? cache.whenVerified(sending) : sending);
  if (reply.is === "unread") {
    if (changesAnObject(request) && reply.status < 300) await Promise.all(outcomes.map(forgetTouched));
    return reply.answer;
  }
  const { wire, plain } = reply;
  const asked = request.params.get("includeObject") === "Object" ? "table-objects" : "json";
  const said = await (async () => readObjectAnswer(wire.headers, plain, asked))().catch(unlessWireError);
  const isWatched = (owner: Asker): boolean => cache.catalog.about(owner.identity, request, request.name).length > 0;
  for (const outcome of changesAnObject(request) ? outcomes : []) {
    if ((cache.keeps && outcome.owner === asker) || isWatched(outcome.owner))
      await noteOutcome(outcome, wire, said).catch(unlessWireError);
  }
  const isWholeObject =
    said?.is === "object" &&
    wire.status < 300 &&
    said.item.name === request.name &&
    ["", "status"].includes(request.subresource);
  return isWholeObject
    ? { ...FROM_CLOUD, is: "object", form: said.form, shell: said.shell, item: said.item, wire }
    : passOn(wire);
}
