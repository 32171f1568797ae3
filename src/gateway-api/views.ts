/** What both ends must agree on to code lists and watch events against the objects of a view. */
import { crc32 } from "node:zlib";
import type { Encoding } from "../kube/index.js";
import { pack } from "./messages.js";

const COMMA = Buffer.from(",");
/** The tag of a list's `items` in protobuf. */
const ITEMS_TAG = 0x12;
/** An event's type and its object's kind lie within this many bytes of its start. */
const EVENT_START_BYTES = 128;
/** Every open watch keeps this much. It is enough for a pod. */
const KEPT_EVENT_BYTES = 8 * 1024;

/** The bytes before an object in a list, if another object precedes it. */
export function separatorBefore(raw: Buffer, encoding: Encoding): Buffer {
  return encoding === "json" ? COMMA : pack(ITEMS_TAG, raw.length);
}

/** Names a held object in two bytes. That is enough to tell it from the few before it that are gone. */
export function shortName(key: string): number {
  return crc32(key) & 0xffff;
}

/** What is kept of an event, as the base of an `event` after it. It is a copy, and so holds no network buffer. */
export function startOfEvent(frame: Buffer): Buffer {
  const start = Buffer.allocUnsafeSlow(Math.min(frame.length, KEPT_EVENT_BYTES));
  frame.copy(start);
  return start;
}

/** The base of a `change`. An event is its object in an envelope, which the event before it had too. */
export function changeBase(lastEvent: Buffer, object: Buffer): Buffer {
  return Buffer.concat([lastEvent.subarray(0, EVENT_START_BYTES), object]);
}
