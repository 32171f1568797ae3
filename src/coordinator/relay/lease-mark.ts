import { NODE_IDENTITY } from "../../cache/index.js";
import {
  editable,
  encodingOfContentType,
  envelope,
  isLeaseWrite,
  METADATA,
  OBJECT,
  openEnvelope,
  WireError,
} from "../../kube/index.js";
import { type Hub, type Middleware, onWrite } from "../../proxy/index.js";

const DELEGATED = "openyurt.io/delegate-heartbeat";

/** Sets or removes the annotation. Kubelet sends back the Lease that it last got, so the removal must be explicit. */
function markLease(body: Buffer, contentType: string, relayed: boolean): Buffer {
  const encoding = encodingOfContentType(contentType || "application/json");
  if (!encoding || (!relayed && !body.includes(DELEGATED))) return body;
  const mark = (raw: Buffer): Buffer =>
    editable(raw, encoding).edit(OBJECT.metadata, (metadata) =>
      metadata.setEntry(METADATA.annotations, DELEGATED, relayed ? "true" : undefined),
    ).raw;
  try {
    if (encoding === "json") return mark(body);
    const { apiVersion, kind, raw } = openEnvelope(body);
    return Buffer.concat(envelope(apiVersion, kind, [mark(raw)]));
  } catch (error) {
    // The API server gives a better error for a malformed Lease.
    if (error instanceof WireError || error instanceof SyntaxError) return body;
    throw error;
  }
}

/** Annotates the node's Lease updates while they are relayed, so that the controller taints the node. */
export function markRelayedLease({ nodeName, cloud }: Hub): Middleware {
  return onWrite(
    (request, principal) => principal.identity === NODE_IDENTITY && isLeaseWrite(request, nodeName),
    ({ body, contentType }, send) => send({ body: markLease(body, contentType, cloud.link.state === "relayed") }),
  );
}
