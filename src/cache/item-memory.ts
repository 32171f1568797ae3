/** Where objects' bytes lie. An object that is part of a larger buffer keeps all of that alive. */
import { type Item, keyOf } from "../kube/codec.js";
import type { Objects } from "./objects.js";

/** Neighbours in a list share a buffer of about this size, since each buffer costs a few hundred bytes itself. */
const SLAB_BYTES = 16 * 1024;

/** For an object that will outlive those that it came with. */
export function withOwnMemory(item: Item): Item {
  if (item.raw.buffer.byteLength < item.raw.length * 2) return item;
  const raw = Buffer.allocUnsafeSlow(item.raw.length);
  raw.set(item.raw);
  return { ...item, raw };
}

/**
 * Frees objects that were just read from the network's buffers. Those that are `held` already give way to the held
 * ones, so that listing a view again does not hold it twice.
 */
export function settle(items: readonly Item[], held: Objects | undefined): Item[] {
  let slab: Item[] = [];
  let bytes = 0;
  const settled = items.map((item) => {
    const twin = held?.get(keyOf(item));
    if (twin?.raw.equals(item.raw)) return twin;
    slab.push(item);
    bytes += item.raw.length;
    if (bytes >= SLAB_BYTES) {
      pack(slab, bytes);
      [slab, bytes] = [[], 0];
    }
    return item;
  });
  if (slab.length > 0) pack(slab, bytes);
  return settled;
}

function pack(items: Item[], bytes: number): void {
  const slab = Buffer.allocUnsafeSlow(bytes);
  let at = 0;
  for (const item of items) {
    slab.set(item.raw, at);
    item.raw = slab.subarray(at, at + item.raw.length);
    at += item.raw.length;
  }
}
