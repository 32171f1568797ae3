/**
 * Codes bytes against a base that both ends hold, by deflate with the base as its dictionary. Deflate looks back only
 * 32 KB, so against a larger base the bytes are cut into segments. Each is a copy, or has its own part of the base.
 */
import { deflateRawSync, inflateRawSync } from "node:zlib";
import { messageOf } from "../base/index.js";
import { WireError } from "../kube/index.js";
import { EMPTY, Fields, pack, sized } from "./messages.js";

const [STORED, SAME, DEFLATED, SEGMENTS, FORMS] = [0, 1, 2, 3, 4];
/** How far back deflate can refer. */
export const WINDOW_BYTES = 32 * 1024 - 262;
const SEGMENT_BYTES = 16 * 1024;
/** A segment's dictionary reaches this far to each side of the segment's place in the base. */
const MARGIN_BYTES = 7 * 1024;
/** A segment's place is found by a sample of this size, within this distance. The latter bounds the time. */
const SEARCH = { sampleBytes: 128, withinBytes: 256 * 1024 };

/** Without a `base` the bytes are stored as they are, so the delta's length tells nothing but theirs. */
export function encodeDelta(bytes: Buffer, base: Buffer | undefined): Buffer {
  const form = (kind: number, content: Buffer): Buffer => pack(bytes.length * FORMS + kind, content);
  if (!base || bytes.length === 0) return form(STORED, bytes);
  if (bytes.equals(base)) return pack(SAME);
  const isSmall = base.length <= WINDOW_BYTES;
  const coded = isSmall ? deflate(bytes, base) : segmentsOf(bytes, base);
  return coded.length < bytes.length ? form(isSmall ? DEFLATED : SEGMENTS, coded) : form(STORED, bytes);
}

/** The length that a delta gives. */
export function expandedLength(delta: Buffer, base: Buffer): number {
  const both = new Fields(delta).number();
  return both % FORMS === SAME ? base.length : Math.floor(both / FORMS);
}

/** Throws a `WireError` for a malformed delta, and for one that is over `maxBytes`, before it takes that memory. */
export function applyDelta(delta: Buffer, base: Buffer, maxBytes: number): Buffer {
  const length = expandedLength(delta, base);
  if (length > maxBytes) throw new WireError(`a delta would expand to ${length} bytes, and the limit is ${maxBytes}`);
  const fields = new Fields(delta);
  const form = fields.number() % FORMS;
  if (form === SAME) return base;
  if (form === STORED) return fields.bytes(length);
  if (form === DEFLATED) return inflate(fields.rest(), base, length);
  const parts: Buffer[] = [];
  for (let at = 0; at < length; at += SEGMENT_BYTES) {
    const [size, place, coded] = [Math.min(SEGMENT_BYTES, length - at), fields.number(), fields.sized()];
    const part = coded.length > 0 ? inflate(coded, around(base, place), size) : base.subarray(place, place + size);
    if (part.length !== size) throw new WireError("a delta refers to bytes that its base lacks");
    parts.push(part);
  }
  return Buffer.concat(parts, length);
}

function segmentsOf(bytes: Buffer, base: Buffer): Buffer {
  const parts: Buffer[] = [];
  let place = 0;
  for (let at = 0; at < bytes.length; at += SEGMENT_BYTES) {
    const segment = bytes.subarray(at, at + SEGMENT_BYTES);
    const isCopy = (): boolean => segment.equals(base.subarray(place, place + segment.length));
    if (!isCopy()) place = placeOf(segment, base, place);
    parts.push(pack(place, sized(isCopy() ? EMPTY : deflate(segment, around(base, place)))));
    place += SEGMENT_BYTES;
  }
  return Buffer.concat(parts);
}

/** Where the segment lies in the base: at the match of a sample that is nearest to the `expected` place. */
function placeOf(segment: Buffer, base: Buffer, expected: number): number {
  const from = Math.max(0, expected - SEARCH.withinBytes);
  const near = base.subarray(from, expected + SEARCH.withinBytes);
  const last = Math.max(0, segment.length - SEARCH.sampleBytes);
  for (const offset of [last, last >> 1, 0]) {
    const sample = segment.subarray(offset, offset + SEARCH.sampleBytes);
    const middle = expected + offset - from;
    const matches = [near.indexOf(sample, middle), near.lastIndexOf(sample, middle)].filter((match) => match >= 0);
    const [nearest] = matches.sort((a, b) => Math.abs(a - middle) - Math.abs(b - middle));
    if (nearest !== undefined) return Math.max(0, from + nearest - offset);
  }
  return expected;
}

function around(base: Buffer, place: number): Buffer {
  return base.subarray(Math.max(0, place - MARGIN_BYTES), place + SEGMENT_BYTES + MARGIN_BYTES);
}

function deflate(bytes: Buffer, dictionary: Buffer): Buffer {
  const chunkSize = Math.max(256, bytes.length >> 2);
  return deflateRawSync(bytes, { chunkSize, ...(dictionary.length > 0 && { dictionary }) });
}

function inflate(coded: Buffer, dictionary: Buffer, length: number): Buffer {
  try {
    const limits = { maxOutputLength: Math.max(1, length), chunkSize: Math.max(64, length + 1) };
    const bytes = inflateRawSync(coded, { ...limits, ...(dictionary.length > 0 && { dictionary }) });
    if (bytes.length === length) return bytes;
  } catch (error) {
    throw new WireError(`a delta does not fit its base or its length: ${messageOf(error)}`);
  }
  throw new WireError("a delta is shorter than it says");
}
