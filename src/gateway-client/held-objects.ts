import { crc32 } from "node:zlib";
import { type Fields, separatorBefore, shortName, WrongBase } from "../gateway-api/index.js";
import { type Encoding, keyOf, type RawObject } from "../kube/index.js";

/** The parts of a list that a `held` message stands for. They are the view's own buffers, and are verified first. */
export function heldParts(fields: Fields, sorted: readonly RawObject[], encoding: Encoding): Buffer[] {
  const [firstKey, count, checksum, names] = [
    fields.sized().toString(),
    fields.number(),
    fields.uint32(),
    fields.rest(),
  ];
  const parts: Buffer[] = [];
  const separators = new Map<number, Buffer>();
  let [found, sum] = [0, 0];
  for (let at = indexOf(firstKey, sorted); at < sorted.length && found < count; at++) {
    const item = sorted[at] as RawObject;
    const isNamed = found > 0 && 2 * found <= names.length;
    if (isNamed && names.readUInt16BE(2 * found - 2) !== shortName(keyOf(item))) continue;
    const { raw } = item;
    if (!separators.has(raw.length)) separators.set(raw.length, separatorBefore(raw, encoding));
    if (found++ > 0) parts.push(separators.get(raw.length) as Buffer);
    parts.push(raw);
    sum = crc32(raw, sum);
  }
  if (found !== count || sum !== checksum)
    throw new WrongBase("the view lacks objects of the list, or has other bytes");
  return parts;
}

/** The index of the first object that is not before `key`. */
function indexOf(key: string, sorted: readonly RawObject[]): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (keyOf(sorted[middle] as RawObject) < key) low = middle + 1;
    else high = middle;
  }
  return low;
}
