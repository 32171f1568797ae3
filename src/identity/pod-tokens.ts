/** Follows pods' tokens through kubelet's own traffic: from their issue to their pod's end. */
import { NODE_IDENTITY } from "../cache/asker.js";
import type { ViewSpec } from "../cache/view-record.js";
import type { Encoding } from "../kube/forms.js";
import { asObject, asString, parseObject } from "../kube/json-text.js";
import { openEnvelope, valueAt } from "../kube/protobuf-wire.js";
import { groupResource } from "../kube/request.js";
import { readTokenRequest } from "../kube/token-request.js";

const [STATUS, TOKEN] = [3, 1];

/** The token in the cloud's answer to a TokenRequest, if it is one for the API server. */
export function issuedToken(request: Buffer, answer: Buffer): string | undefined {
  if (readTokenRequest(encodingOf(request), request).audiences.length > 0) return undefined;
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
