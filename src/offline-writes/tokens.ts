import { NODE_IDENTITY, shelfKey, recallObject, tokenKey, type TokenStore } from "../cache/index.js";
import { codecFor, encodingOfContentType, queryForName, type GetRead, encodingOfBytes, readTokenRequest } from "../kube/index.js";
import { accepts, type DecodableWrite, type StandIn } from "./handler.js";
import { wholeAnswer, isRefusedAgain, isRequestTo } from "../proxy/index.js";

const PODS = { group: "", version: "v1", resource: "pods" };

function keyOf({ asker, request, encoding, body }: DecodableWrite): string {
  return shelfKey(asker, tokenKey(asker.identity, request.namespace, request.name, readTokenRequest(encoding, body)));
}

/** Whether the token is for a pod that kubelet would start after a reboot. */
async function isForLivePod({ cache, asker, request, encoding, body }: DecodableWrite): Promise<boolean> {
  const { kind, name, uid } = readTokenRequest(encoding, body).boundTo;
  if (asker.identity !== NODE_IDENTITY || kind !== "Pod") return false;
  const query = queryForName(PODS, request.namespace, name);
  const read: GetRead = { verb: "get", name, query, forms: ["protobuf", "json"], freshness: { need: "any" } };
  const pod = await recallObject(cache.catalog, asker, read);
  return pod?.is === "present" && (!uid || pod.item.uid === uid);
}

/** Gives the last real token for the same pod and audiences, with its expiry unchanged. */
export function tokens(store: TokenStore): StandIn {
  const { shelf } = store;
  return {
    repeatable: true,
    matches: (request) => isRequestTo(request, "create", "", "serviceaccounts", "token"),
    async learn(write, { status, headers }, answer) {
      const { cache, cloud, asker, encoding, body } = write;
      const key = keyOf(write);
      if (status === 201 && encodingOfContentType(headers["content-type"]))
        return store.keep(key, readTokenRequest(encoding, body), answer);
      if ((status !== 403 && status !== 404) || !(await shelf.has(key))) return;
      await cache.revocations.confirm({
        key: `token ${key} ${status}`,
        isCallers: asker.identity !== NODE_IDENTITY,
        isRefusedAgain: (signal) => isRefusedAgain(cloud, write, status, { body, signal }),
        isNeeded: () => isForLivePod(write),
        erase: () => shelf.delete(key),
      });
    },
    async answer(write) {
      const held = await shelf.get(keyOf(write));
      if (!held) return undefined;
      const encoding = encodingOfBytes(held.value);
      const headers = { "content-type": codecFor(encoding).contentType };
      return accepts(write, encoding)
        ? wholeAnswer({ source: "cache", asOf: held.savedAt }, 201, headers, held.value)
        : undefined;
    },
  };
}
