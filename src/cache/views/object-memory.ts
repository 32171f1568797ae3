/** Where objects' bytes lie. An object that is part of a larger buffer keeps all of that alive. */
import { keyOf, type RawObject } from "../../kube/index.js";
import type { Objects } from "./objects.js";

/** Neighbours in a list share a buffer of about this size, since each buffer costs a few hundred bytes itself. */
const SLAB_BYTES = 16 * 1024;

/** For an object that will outlive those that it came with. */
export function withOwnMemory(item: RawObject): RawObject {
  if (item.raw.buffer.byteLength < item.raw.length * 2) return item;
  const raw = Buffer.allocUnsafeSlow(item.raw.length);
  raw.set(item.raw);
  return { ...item, raw };
}

/**
 * Frees objects that were just read from the network's buffers. Those that are `held` already give way to the held
 * ones, so that listing a view again does not hold it twice.
 */
export function settle(items: readonly RawObject[], held: Objects | undefined): RawObject[] {
  const slabs = new Slabs();
  const settled = items.map((item) => {
    const twin = held?.get(keyOf(item));
    return twin?.raw.equals(item.raw) ? twin : slabs.add(item);
  });
  slabs.finish();
  return settled;
}

/** Moves objects that no one else has yet into buffers with no byte to spare. */
export class Slabs {
  private waiting: RawObject[] = [];
  private bytes = 0;
  private namespace = "";

  add(item: RawObject): RawObject {
    // Neighbours share this string too.
    if (item.namespace !== this.namespace) this.namespace = item.namespace;
    item.namespace = this.namespace;
    this.waiting.push(item);
    this.bytes += item.raw.length;
    if (this.bytes >= SLAB_BYTES) this.finish();
    return item;
  }

  finish(): void {
    if (this.waiting.length === 0) return;
    const slab = Buffer.allocUnsafeSlow(this.bytes);
    let at = 0;
    for (const item of this.waiting) {
      slab.set(item.raw, at);
      item.raw = slab.subarray(at, at + item.raw.length);
      at += item.raw.length;
    }
    this.waiting = [];
    this.bytes = 0;
  }
}
