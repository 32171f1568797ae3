import type { Codec } from "./codec.js";
import { jsonCodec, tableCodec } from "./json-codec.js";
import { protobufCodec } from "./protobuf-codec.js";
import { encodingOf, isTable, type Representation } from "./representations.js";

export function codecFor(representation: Representation): Codec {
  if (isTable(representation)) return tableCodec;
  return encodingOf(representation) === "protobuf" ? protobufCodec : jsonCodec;
}
