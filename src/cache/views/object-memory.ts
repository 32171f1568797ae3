/** Packs objects' bytes into buffers. This matters because a slice of a larger buffer keeps all of it alive. */
import { keyOf, type RawObject } from "../../kube/index.js";
import type { Objects } from "./objects.js";

/** Neighbours in a list share a buffer of about this size, since each buffer costs a few hundred bytes itself. */
const SLAB_BYTES = 16 * 1024;

/** Copies an object out of a shared buffer, for one that will outlive its neighbours. */
export function withOwnMemory(item: RawObject): RawObject {
  if (item.raw.buffer.byteLength < item.raw.length * 2) return item;
  const raw = Buffer.allocUnsafeSlow(item.raw.length);
  raw.set(item.raw);
  return { ...item, raw };
}

/**
 * Copies newly read objects out of the network buffers. An object that is unchanged in `held` is reused, so that
 * listing a view again does not double its memory.
 */
export function repack(items: readonly RawObject[], held: Objects | undefined): RawObject[] {
  const slabs = new Slabs();
  const packed = items.map((item) => {
    const existing = held?.get(keyOf(item));
    return existing?.raw.equals(item.raw) ? existing : slabs.add(item);
  });
  slabs.finish();
  return packed;
}

/** Packs objects into exactly sized buffers. It changes them in place, so no one else may hold them yet. */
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
