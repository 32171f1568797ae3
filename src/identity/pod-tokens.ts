/** Follows pods' tokens through kubelet's own traffic: from their issue to their pod's end. */
import { NODE_IDENTITY } from "../cache/asker.js";
import type { ViewSpec } from "../cache/view-record.js";
import { asObject, asString, parseObject } from "../kube/json-text.js";
import { openEnvelope, valueAt } from "../kube/protobuf-wire.js";
import { groupResource } from "../kube/request.js";
import { encodingOfBytes } from "../kube/token-request.js";

const [STATUS, TOKEN] = [3, 1];

/** The token in the cloud's answer to a TokenRequest. */
export function issuedToken(answer: Buffer): string {
  if (encodingOfBytes(answer) === "json") return asString(asObject(parseObject(answer).status).token);
  return valueAt(valueAt(openEnvelope(answer).raw, STATUS), TOKEN).toString();
}

/** Whether a pod leaves this view only by being deleted. */
export function isNodesPods({ identity, single, query }: ViewSpec): boolean {
  if (identity !== NODE_IDENTITY || single || groupResource(query) !== "pods" || query.labels.length > 0) return false;
  return query.fields.every(({ field, equal }) => field === "spec.nodeName" && equal);
}
