import type { Codec } from "./codec.js";
import { encodingOf, type Form, isTable } from "./representations.js";
import { jsonCodec, tableCodec } from "./json-codec.js";
import { protobufCodec } from "./protobuf-codec.js";

export function codecFor(form: Form): Codec {
  if (isTable(form)) return tableCodec;
  return encodingOf(form) === "protobuf" ? protobufCodec : jsonCodec;
}
