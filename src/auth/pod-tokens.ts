/** Finds in kubelet's traffic when a pod's token is issued, and when the pod is deleted. */
import { NODE_IDENTITY, type Principal, tokenKey, type ViewSpec } from "../cache/index.js";
import {
  asObject,
  asString,
  encodingOfBytes,
  groupResource,
  openEnvelope,
  parseObject,
  readTokenRequest,
  valueAt,
} from "../kube/index.js";
import type { RecordTable } from "../storage/index.js";
import { accountOf, accountPrincipal } from "./accounts.js";

const [STATUS, TOKEN] = [3, 1];

/** The token in the cloud's answer to a TokenRequest. */
export function issuedToken(answer: Buffer): string {
  if (encodingOfBytes(answer) === "json") return asString(asObject(parseObject(answer).status).token);
  return valueAt(valueAt(openEnvelope(answer).raw, STATUS), TOKEN).toString();
}

/** The principals of the tokens in a `TokenStore` that the node requested for a pod, with no audience. */
export async function podPrincipals(table: RecordTable): Promise<Principal[]> {
  const principals: Principal[] = [];
  for (const key of await table.keys()) {
    const answer = (await table.get(key))?.value;
    const principal = answer && accountPrincipal(issuedToken(answer), "edgehub");
    const account = principal && accountOf(principal);
    if (!answer || !principal || !account?.pod) continue;
    const { boundTo } = readTokenRequest(encodingOfBytes(answer), answer);
    if (key === tokenKey(NODE_IDENTITY, account.namespace, account.name, { audiences: [], boundTo }))
      principals.push(principal);
  }
  return principals;
}

/** Whether a pod leaves this view only by being deleted. */
export function isNodesPods({ identity, single, query }: ViewSpec): boolean {
  if (identity !== NODE_IDENTITY || single || groupResource(query) !== "pods" || query.labels.length > 0) return false;
  return query.fields.every(({ field, equal }) => field === "spec.nodeName" && equal);
}
