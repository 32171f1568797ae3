import { asObject, asString, parseObject } from "../codec/json-text.js";
import { fieldsOf, MAGIC, openEnvelope, valueAt, valueIn, valuesIn } from "../codec/protobuf-wire.js";
import type { Encoding } from "../codec/representations.js";

/** What a service-account token is for. */
export interface TokenPurpose {
  /** Empty for the API server's own. */
  audiences: string[];
  boundTo: { kind: string; name: string; uid: string };
}

export function readTokenRequest(encoding: Encoding, body: Buffer): TokenPurpose {
  if (encoding === "json") {
    const { audiences, boundObjectRef } = asObject(parseObject(body).spec);
    const { kind, name, uid } = asObject(boundObjectRef);
    const boundTo = { kind: asString(kind), name: asString(name), uid: asString(uid) };
    return { audiences: Array.isArray(audiences) ? audiences.map(asString) : [], boundTo };
  }
  const spec = fieldsOf(valueAt(openEnvelope(body).raw, 2));
  const text = (number: number): string => valueAt(valueIn(spec, 3), number).toString();
  return { audiences: valuesIn(spec, 1).map(String), boundTo: { kind: text(1), name: text(3), uid: text(4) } };
}

/** Detects the encoding of a body that was stored without its content type. */
export function encodingOfBytes(body: Buffer): Encoding {
  return body.subarray(0, MAGIC.length).equals(MAGIC) ? "protobuf" : "json";
}
