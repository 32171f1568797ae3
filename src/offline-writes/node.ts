/** The node's own Node and Lease. */
import { readObjectAnswer, NODE_IDENTITY, recallObject } from "../cache/index.js";
import { codecFor, isLeaseWrite, queryForName, objectFailure } from "../kube/index.js";
import { type DecodableWrite, localAnswer, type StandIn } from "./handler.js";
import { statusAnswer, isRequestTo } from "../proxy/index.js";

function objectIn({
  encoding,
  body,
}: DecodableWrite): Extract<ReturnType<typeof readObjectAnswer>, { is: "object" }> | undefined {
  const sent = readObjectAnswer({ "content-type": codecFor(encoding).contentType }, body, encoding);
  return sent.is === "object" ? sent : undefined;
}

/** Kubelet runs no pod until it has registered, and takes "already exists" for that. */
export function registration(): StandIn {
  return {
    matches: (request, asker) => asker.identity === NODE_IDENTITY && isRequestTo(request, "create", "", "nodes"),
    async answer(write) {
      const name = objectIn(write)?.item.name;
      if (!name) return undefined;
      const query = queryForName(write.request, "", name);
      const read = { verb: "get", name, query, forms: ["protobuf", "json"], freshness: { need: "any" } } as const;
      const held = await recallObject(write.cache.catalog, write.asker, { ...read, forms: [...read.forms] });
      if (held?.is !== "present") return undefined;
      return statusAnswer(objectFailure(409, write.request, name), {
        source: "cache",
        asOf: held.view.record.confirmedAt,
      });
    },
  };
}

/** Accepted here to keep kubelet calm, and never sent on: a late heartbeat could make a dead kubelet look alive. */
export function lease(nodeName: string): StandIn {
  return {
    matches: (request, asker) => asker.identity === NODE_IDENTITY && isLeaseWrite(request, nodeName),
    async answer(write) {
      const sent = objectIn(write);
      if (sent?.item.name !== nodeName) return undefined;
      const { cache, asker, request } = write;
      // A made-up version would hide the cloud's real ones for good.
      const isHeld =
        sent.item.version > 0 &&
        sent.item.version <= cache.singles.highWater(asker.identity, { ...request, name: nodeName });
      if (isHeld && sent.item.namespace)
        await cache.singles.noteObject(asker, request, sent.form, sent.shell, sent.item, true);
      return localAnswer(write, request.verb === "create" ? 201 : 200, write.body);
    },
  };
}
