import { MAX_OBJECT_BYTES, WireError } from "./codec.js";

/** The start of a value whose end has not arrived yet. */
export class Chunks {
  private parts: Buffer[] = [];
  length = 0;

  add(part: Buffer): void {
    if (part.length === 0) return;
    this.parts.push(part);
    this.length += part.length;
    if (this.length > MAX_OBJECT_BYTES) throw new WireError(`an object is over ${MAX_OBJECT_BYTES} bytes`);
  }

  /** With no copy, if it came in one part. */
  borrow(): Buffer {
    if (this.parts.length !== 1) return this.take();
    this.length = 0;
    return this.parts.pop() as Buffer;
  }

  /** A copy, so that keeping it does not keep the network's buffers. */
  take(): Buffer {
    const whole = Buffer.concat(this.parts, this.length);
    this.parts = [];
    this.length = 0;
    return whole;
  }
}
