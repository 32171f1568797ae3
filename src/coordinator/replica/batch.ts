/** Encodes a batch of changes. They are compressed together, because objects of one kind are much alike. */
import { promisify } from "node:util";
import { gunzip, gzip } from "node:zlib";
import { decodeItem, encodeItem } from "../../cache/index.js";
import { type Change, keyOf, type RawObject } from "../../kube/index.js";

export interface ItemChange {
  type: Change;
  item: RawObject;
}

export interface Batch {
  /** The version of the batch before it, or 0 for a base. */
  after: number;
  changes: ItemChange[];
}

const TYPES: Change[] = ["ADDED", "MODIFIED", "DELETED"];
const AFTER_BYTES = 8;
const FRAME = { type: 0, keyLength: 1, valueLength: 3, bytes: 7 };

export function encodeBatch({ after, changes }: Batch): Promise<Buffer> {
  const first = Buffer.alloc(AFTER_BYTES);
  first.writeDoubleBE(after);
  const frames = changes.flatMap(({ type, item }) => {
    const [frame, key, value] = [Buffer.alloc(FRAME.bytes), Buffer.from(keyOf(item)), encodeItem(item)];
    frame.writeUInt8(TYPES.indexOf(type), FRAME.type);
    frame.writeUInt16BE(key.length, FRAME.keyLength);
    frame.writeUInt32BE(value.length, FRAME.valueLength);
    return [frame, key, value];
  });
  return promisify(gzip)(Buffer.concat([first, ...frames]));
}

/** Throws unless the bytes are a complete batch. */
export async function decodeBatch(compressed: Buffer): Promise<Batch> {
  const bytes = await promisify(gunzip)(compressed);
  const changes: ItemChange[] = [];
  for (let at = AFTER_BYTES; at < bytes.length; ) {
    const type = TYPES[bytes.readUInt8(at + FRAME.type)];
    const valueStart = at + FRAME.bytes + bytes.readUInt16BE(at + FRAME.keyLength);
    const end = valueStart + bytes.readUInt32BE(at + FRAME.valueLength);
    if (!type || end > bytes.length) throw new Error("a change is malformed");
    const key = bytes.toString("utf8", at + FRAME.bytes, valueStart);
    changes.push({ type, item: decodeItem(key, bytes.subarray(valueStart, end)) });
    at = end;
  }
  return { after: bytes.readDoubleBE(0), changes };
}
