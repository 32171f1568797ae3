/** Answers kubelet's writes of its own Node and Lease. */
import { NODE_IDENTITY, readObjectResponse } from "../cache/index.js";
import { codecFor, failure, ignoreWireError, isLeaseWrite, objectFailure, queryForName } from "../kube/index.js";
import { isRequestTo, statusResponse } from "../proxy/index.js";
import { cachedObject, type DecodableWrite, localResponse, type OfflineWriteHandler } from "./handler.js";
import type { Registration } from "./journal/registration.js";

function objectIn({
  encoding,
  body,
}: DecodableWrite): Extract<ReturnType<typeof readObjectResponse>, { kind: "object" }> | undefined {
  const sent = readObjectResponse({ "content-type": codecFor(encoding).contentType }, body, encoding);
  return sent.kind === "object" ? sent : undefined;
}

/** Kubelet runs no pod until it has registered its Node. It treats "already exists" as success. */
export function registration(nodeName: string, pending: Registration): OfflineWriteHandler {
  return {
    matches: (request, principal) =>
      principal.identity === NODE_IDENTITY && isRequestTo(request, "create", "", "nodes"),
    async record(write, { status }) {
      if ((status === 201 || status === 409) && objectIn(write)?.item.name === nodeName) await pending.clear();
    },
    async answer(write) {
      const sent = await (async () => objectIn(write))().catch(ignoreWireError);
      if (!sent) return statusResponse(failure(400, "the body is not a Node"));
      const { name } = sent.item;
      if (!name) return undefined;
      const cached = await cachedObject(write, queryForName(write.request, "", name), name);
      if (cached?.kind !== "present") return undefined;
      if (name === nodeName) await pending.save(write);
      return statusResponse(objectFailure(409, write.request, name), {
        source: "cache",
        asOf: cached.view.record.confirmedAt,
      });
    },
  };
}

/**
 * Accepts a Lease write so that kubelet does not keep retrying. The write is never sent later, because a late heartbeat
 * could make a dead kubelet look alive.
 */
export function lease(nodeName: string): OfflineWriteHandler {
  return {
    matches: (request, principal) => principal.identity === NODE_IDENTITY && isLeaseWrite(request, nodeName),
    async answer(write) {
      const sent = objectIn(write);
      if (sent?.item.name !== nodeName) return undefined;
      const { cache, principal, request } = write;
      // Caching a resourceVersion that the cloud never issued would hide its real ones for good.
      const isKnownVersion =
        sent.item.version > 0 &&
        sent.item.version <= cache.singles.highWater(principal.identity, { ...request, name: nodeName });
      if (isKnownVersion && sent.item.namespace)
        await cache.singles.noteObject(principal, request, sent.representation, sent.listEnvelope, sent.item, true);
      return localResponse(write, request.verb === "create" ? 201 : 200, write.body);
    },
  };
}
