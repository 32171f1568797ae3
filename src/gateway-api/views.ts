/** What both ends must agree on to code lists and watch events against the objects of a view. */
import { crc32 } from "node:zlib";
import type { Encoding } from "../kube/index.js";
import { pack } from "./messages.js";

const COMMA = Buffer.from(",");
/** The tag of a list's `items` in protobuf. */
const ITEMS_TAG = 0x12;
/** An event's type and its object's kind lie within this many bytes of its start. */
const EVENT_START_BYTES = 128;

/** The bytes before an object in a list, if another object precedes it. */
export function separatorBefore(raw: Buffer, encoding: Encoding): Buffer {
  return encoding === "json" ? COMMA : pack(ITEMS_TAG, raw.length);
}

/** Names a held object in two bytes. That is enough to tell it from the few before it that are gone. */
export function shortName(key: string): number {
  return crc32(key) & 0xffff;
}

/** The base of a `change`. An event is its object in an envelope, which the event before it had too. */
export function changeBase(lastEvent: Buffer, object: Buffer): Buffer {
  return Buffer.concat([lastEvent.subarray(0, EVENT_START_BYTES), object]);
}
