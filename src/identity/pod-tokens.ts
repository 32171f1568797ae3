/** Follows pods' tokens through kubelet's own traffic: from their issue to their pod's end. */
import { NODE_IDENTITY } from "../cache/asker.js";
import type { Shelf } from "../cache/shelf.js";
import { tokenKey } from "../cache/token-key.js";
import type { ViewSpec } from "../cache/view-record.js";
import type { Encoding } from "../kube/forms.js";
import { asObject, asString, parseObject } from "../kube/json-text.js";
import { openEnvelope, valueAt } from "../kube/protobuf-wire.js";
import { groupResource, type ResourceRequest } from "../kube/request.js";
import { readTokenRequest } from "../kube/token-request.js";

const [STATUS, TOKEN] = [3, 1];

/** The token for the API server that the cloud has just given the node for `body`, from where the proxy keeps it. */
export async function issuedToken(shelf: Shelf, request: ResourceRequest, body: Buffer): Promise<string | undefined> {
  const purpose = readTokenRequest(encodingOf(body), body);
  if (purpose.audiences.length > 0) return undefined;
  const answer = (await shelf.get(tokenKey(NODE_IDENTITY, request.namespace, request.name, purpose)))?.value;
  if (!answer) return undefined;
  if (encodingOf(answer) === "json") return asString(asObject(parseObject(answer).status).token);
  return valueAt(valueAt(openEnvelope(answer).raw, STATUS), TOKEN).toString();
}

/** Whether a pod leaves this view only by being deleted. */
export function isNodesPods({ identity, single, query }: ViewSpec): boolean {
  if (identity !== NODE_IDENTITY || single || groupResource(query) !== "pods" || query.labels.length > 0) return false;
  return query.fields.every(({ field, equal }) => field === "spec.nodeName" && equal);
}

function encodingOf(body: Buffer): Encoding {
  return body.toString("latin1", 0, 3) === "k8s" ? "protobuf" : "json";
}
