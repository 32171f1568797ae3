import { NODE_IDENTITY } from "../../cache/asker.js";
import { WireError } from "../../kube/codec.js";
import { editable } from "../../kube/editable.js";
import { METADATA, OBJECT } from "../../kube/fields.js";
import { encodingOfContentType } from "../../kube/forms.js";
import { isLeaseWrite } from "../../kube/node-lease.js";
import { envelope, openEnvelope } from "../../kube/protobuf-wire.js";
import type { Hub } from "../../proxy/feature.js";
import { type Middleware, onWrite } from "../../proxy/middleware.js";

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
    (request, asker) => asker.identity === NODE_IDENTITY && isLeaseWrite(request, nodeName),
    ({ body, contentType }, send) => send({ body: markLease(body, contentType, cloud.link.state === "relayed") }),
  );
}
