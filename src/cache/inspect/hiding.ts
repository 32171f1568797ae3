/** Redacts Secrets and tokens for `edgehub cache`, unless the user asks to see them. */
import { asObject, type JsonObject } from "../../kube/index.js";

const HIDDEN = "<hidden>";
const SHOWN_OF_A_SECRET = ["apiVersion", "kind", "metadata", "type", "immutable"];

function hideValues(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return HIDDEN;
  return Object.fromEntries(Object.keys(value).map((key) => [key, HIDDEN]));
}

/** Annotations are hidden too, because kubectl and other tools keep a copy of the data there. */
export function hideSecret(secret: JsonObject): JsonObject {
  const fields = Object.entries(secret).map(([key, value]) => [
    key,
    SHOWN_OF_A_SECRET.includes(key) ? value : hideValues(value),
  ]);
  const metadata = asObject(secret.metadata);
  const annotations = metadata.annotations ? { annotations: hideValues(metadata.annotations) } : {};
  return { ...Object.fromEntries(fields), metadata: { ...metadata, ...annotations } };
}

export function hideToken(request: JsonObject): JsonObject {
  return { ...request, status: { expirationTimestamp: asObject(request.status).expirationTimestamp, token: HIDDEN } };
}
