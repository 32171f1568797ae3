import { NODE_IDENTITY, type TokenStore, tableKey, tokenKey } from "../cache/index.js";
import { codecFor, encodingOfBytes, encodingOfContentType, queryForName, readTokenRequest } from "../kube/index.js";
import { bufferedResponse, isRefusedAgain, isRequestTo } from "../proxy/index.js";
import { accepts, cachedObject, type DecodableWrite, type OfflineWriteHandler } from "./handler.js";

const PODS = { group: "", version: "v1", resource: "pods" };

function keyOf({ principal, request, encoding, body }: DecodableWrite): string {
  return tableKey(
    principal,
    tokenKey(principal.identity, request.namespace, request.name, readTokenRequest(encoding, body)),
  );
}

/** Whether the token is for a pod that kubelet would start after a reboot. */
async function isForLivePod(write: DecodableWrite): Promise<boolean> {
  const { principal, request, encoding, body } = write;
  const { kind, name, uid } = readTokenRequest(encoding, body).boundTo;
  if (principal.identity !== NODE_IDENTITY || kind !== "Pod") return false;
  const pod = await cachedObject(write, queryForName(PODS, request.namespace, name), name);
  return pod?.kind === "present" && (!uid || pod.item.uid === uid);
}

/**
 * Answers a TokenRequest with the last token that the cloud issued for the same pod and audiences. Its expiry is
 * unchanged.
 */
export function tokens(store: TokenStore): OfflineWriteHandler {
  const { table } = store;
  return {
    idempotent: true,
    matches: (request) => isRequestTo(request, "create", "", "serviceaccounts", "token"),
    async record(write, { status, headers }, answer) {
      const { cache, principal, encoding, body } = write;
      const key = keyOf(write);
      if (status === 201 && encodingOfContentType(headers["content-type"]))
        return store.keep(key, readTokenRequest(encoding, body), answer);
      if ((status !== 403 && status !== 404) || !(await table.has(key))) return;
      await cache.revocations.confirm({
        key: `token ${key} ${status}`,
        isCallerData: principal.identity !== NODE_IDENTITY,
        isRefusedAgain: (signal) => isRefusedAgain(write, status, { body, signal }),
        isNeeded: () => isForLivePod(write),
        erase: () => table.delete(key),
      });
    },
    async answer(write) {
      const cached = await table.get(keyOf(write));
      if (!cached) return undefined;
      const encoding = encodingOfBytes(cached.value);
      const headers = { "content-type": codecFor(encoding).contentType };
      return accepts(write, encoding)
        ? bufferedResponse({ source: "cache", asOf: cached.savedAt }, 201, headers, cached.value)
        : undefined;
    },
  };
}
