import { readObjectAnswer } from "../../cache/answers.js";
import type { Asker } from "../../cache/asker.js";
import type { Cache } from "../../cache/cache.js";
import { type Cloud, LinkError } from "../../cloud/contract.js";
import type { ResourceRequest } from "../../kube/request.js";
import { type Answer, FROM_CLOUD } from "../answer.js";
import type { Exchange } from "../exchange.js";
import { CloudFault, withFallback } from "../fallback.js";
import { forward, type Overrides, passOn, unlessWireError } from "../forward.js";
import { checkDeclaredLength, checkNesting, readBody } from "../limits/body.js";
import { changesAnObject, forgetTouched, noteOutcome } from "./own-writes.js";
import { encodingOfBody, type StandIn, type Write, type WriteHook } from "./write.js";
import { sendWrite, type WriteAnswer } from "./write-answer.js";

export interface WriteParts {
  cloud: Cloud;
  standIns: StandIn[];
  hooks: WriteHook[];
  /** Objects that change all the time and matter little. */
  isLazy(request: ResourceRequest): boolean;
  /** The node, where it holds this resource for everyone. */
  sharedOwner(asker: Asker, request: ResourceRequest): Asker | undefined;
}

/** Passes writes on, learns from their answers, and stands in for the few that a node needs offline. */
export class Writes {
  constructor(private readonly parts: WriteParts) {}

  async answer(exchange: Exchange<ResourceRequest>, cache: Cache): Promise<Answer> {
    const { request, asker, message } = exchange;
    // What a pod, Service or node is sent through the API server is no object, and may be of any size.
    if (!request.subresource.startsWith("proxy")) checkDeclaredLength(message);
    const [encoding, isReal] = [encodingOfBody(exchange), !request.params.has("dryRun")];
    const standIn =
      cache.keeps && encoding && isReal ? this.parts.standIns.find((one) => one.matches(request, asker)) : undefined;
    const hooks = isReal ? this.parts.hooks.filter((hook) => hook.matches(request, asker)) : [];
    if (!standIn && hooks.length === 0) {
      return changesAnObject(request) ? this.send(exchange, cache, {}) : forward(this.parts.cloud, exchange);
    }

    let body = await readBody(message, asker.allowance?.meter(exchange.signal)?.take);
    if (encoding === "json") checkNesting(body);
    for (const hook of hooks) body = await hook.rewrite(request, message.headers["content-type"] ?? "", body);
    const write: Write = { ...exchange, body, encoding: encoding ?? "json", cache, cloud: this.parts.cloud };
    let status: number | undefined;
    const send = (overrides: Overrides): Promise<Answer> =>
      this.send(exchange, cache, { ...overrides, body }, async (reply) => {
        status = reply.status;
        if (reply.is === "unread") return;
        const { wire, plain } = reply;
        if (standIn?.repeatable && status >= 500) throw new CloudFault(passOn(wire));
        await standIn?.learn?.(write, wire, plain).catch(unlessWireError);
      });
    const inPlace = async (maybeSent: boolean): Promise<Answer | undefined> =>
      standIn?.answer(write, maybeSent).catch(unlessWireError);
    try {
      return await (standIn?.repeatable
        ? withFallback({ ...exchange, cloud: this.parts.cloud }, send, () => inPlace(true))
        : send({}));
    } catch (error) {
      const local = error instanceof LinkError && !standIn?.repeatable && (await inPlace(error.maybeSent));
      if (local) return local;
      throw error;
    } finally {
      for (const hook of hooks) await hook.settled?.(request, body, status);
    }
  }

  private async send(
    exchange: Exchange<ResourceRequest>,
    cache: Cache,
    overrides: Overrides,
    inspect?: (reply: WriteAnswer) => Promise<void>,
  ): Promise<Answer> {
    const { request, asker } = exchange;
    const shared = this.parts.sharedOwner(asker, request);
    const owners = shared && shared.identity !== asker.identity ? [asker, shared] : [asker];
    const lazy = this.parts.isLazy(request);
    const outcomes = owners.map((owner) => ({
      cache,
      owner,
      request,
      lazy,
      highWater: cache.singles.highWater(owner.identity, request),
    }));
    const sending = sendWrite(this.parts.cloud, exchange, overrides);
    const reply = await (cache.keeps ? cache.whenVerified(sending) : sending);
    await inspect?.(reply);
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
}
