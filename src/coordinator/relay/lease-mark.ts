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

/** Marks the node's Lease while it is relayed. Kubelet sends back what it last got, so the mark must be taken off too. */
export function markLease(body: Buffer, contentType: string, relayed: boolean): Buffer {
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
    // The server has better words for a malformed Lease.
    if (error instanceof WireError || error instanceof SyntaxError) return body;
    throw error;
  }
}

/** Marks the node's heartbeats while they travel through the pool's leader, and takes the mark off afterwards. */
export function markRelayedLease({ nodeName, cloud }: Hub): Middleware {
  return onWrite(
    (request, principal) => principal.identity === NODE_IDENTITY && isLeaseWrite(request, nodeName),
    ({ body, contentType }, send) => send({ body: markLease(body, contentType, cloud.link.state === "relayed") }),
  );
}
