import { WireError } from "../../kube/codec.js";
import { editable } from "../../kube/editable.js";
import { METADATA, OBJECT } from "../../kube/fields.js";
import { encodingOfContentType } from "../../kube/forms.js";
import { envelope, openEnvelope } from "../../kube/protobuf-wire.js";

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
