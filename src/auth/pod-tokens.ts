/** Finds in kubelet's traffic when a pod's token is issued, and when the pod is deleted. */
import { NODE_IDENTITY, type ViewSpec } from "../cache/index.js";
import {
  asObject,
  asString,
  encodingOfBytes,
  groupResource,
  openEnvelope,
  parseObject,
  valueAt,
} from "../kube/index.js";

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
