/**
 * Splits a watch's HTTP body into events. A JSON event ends with a line break, and a protobuf one has a length prefix.
 */
import { MAX_OBJECT_BYTES, WireError } from "./codec.js";
import type { Encoding } from "./representations.js";

const LENGTH_BYTES = 4;

/** An event as a WebSocket message carries it. JSON keeps its line break, and protobuf loses its length. */
export function eventPayload(frame: Buffer, encoding: Encoding): Buffer {
  return encoding === "protobuf" ? frame.subarray(LENGTH_BYTES) : frame;
}

/** The result takes a body's chunks in order, and returns the frames that each one completed. */
export function eventSplitter(encoding: Encoding): (chunk: Buffer) => Buffer[] {
  let rest: Buffer = Buffer.alloc(0);
  const nextLength = (): number => {
    if (encoding === "json") return rest.indexOf("\n") + 1 || Infinity;
    return rest.length < LENGTH_BYTES ? Infinity : LENGTH_BYTES + rest.readUInt32BE();
  };
  return (chunk) => {
    const frames: Buffer[] = [];
    rest = rest.length > 0 ? Buffer.concat([rest, chunk]) : chunk;
    for (let length = nextLength(); length <= rest.length; length = nextLength()) {
      frames.push(rest.subarray(0, length));
      rest = rest.subarray(length);
    }
    if (rest.length > MAX_OBJECT_BYTES) throw new WireError("a watch event is too large");
    return frames;
  };
}
