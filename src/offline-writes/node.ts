/** The node's own Node and Lease. */
import { NODE_IDENTITY, readObjectAnswer } from "../cache/index.js";
import { codecFor, isLeaseWrite, objectFailure, queryForName } from "../kube/index.js";
import { isRequestTo, statusAnswer } from "../proxy/index.js";
import { type DecodableWrite, localAnswer, type OfflineWriteHandler } from "./handler.js";

function objectIn({
  encoding,
  body,
}: DecodableWrite): Extract<ReturnType<typeof readObjectAnswer>, { kind: "object" }> | undefined {
  const sent = readObjectAnswer({ "content-type": codecFor(encoding).contentType }, body, encoding);
  return sent.kind === "object" ? sent : undefined;
}

/** Kubelet runs no pod until it has registered, and takes "already exists" for that. */
export function registration(): OfflineWriteHandler {
  return {
    matches: (request, principal) =>
      principal.identity === NODE_IDENTITY && isRequestTo(request, "create", "", "nodes"),
    async answer(write) {
      const name = objectIn(write)?.item.name;
      if (!name) return undefined;
      const query = queryForName(write.request, "", name);
      const read = {
        verb: "get",
        name,
        query,
        representations: ["protobuf", "json"],
        freshness: { need: "any" },
      } as const;
      const held = await write.cache.get(write.principal, {
        ...read,
        representations: [...read.representations],
      });
      if (held?.kind !== "present") return undefined;
      return statusAnswer(objectFailure(409, write.request, name), {
        source: "cache",
        asOf: held.view.record.confirmedAt,
      });
    },
  };
}

/** Accepted here to keep kubelet calm, and never sent on: a late heartbeat could make a dead kubelet look alive. */
export function lease(nodeName: string): OfflineWriteHandler {
  return {
    matches: (request, principal) => principal.identity === NODE_IDENTITY && isLeaseWrite(request, nodeName),
    async answer(write) {
      const sent = objectIn(write);
      if (sent?.item.name !== nodeName) return undefined;
      const { cache, principal, request } = write;
      // A made-up version would hide the cloud's real ones for good.
      const isHeld =
        sent.item.version > 0 &&
        sent.item.version <= cache.singles.highWater(principal.identity, { ...request, name: nodeName });
      if (isHeld && sent.item.namespace)
        await cache.singles.noteObject(principal, request, sent.representation, sent.listEnvelope, sent.item, true);
      return localAnswer(write, request.verb === "create" ? 201 : 200, write.body);
    },
  };
}
