import { MAX_OBJECT_BYTES, WireError } from "./codec.js";

/** Collects the chunks of a value until its end arrives. */
export class Chunks {
  private parts: Buffer[] = [];
  length = 0;

  add(part: Buffer): void {
    if (part.length === 0) return;
    this.parts.push(part);
    this.length += part.length;
    if (this.length > MAX_OBJECT_BYTES) throw new WireError(`an object is over ${MAX_OBJECT_BYTES} bytes`);
  }

  /** Like `take`, but it avoids the copy if the value came in one chunk. */
  borrow(): Buffer {
    if (this.parts.length !== 1) return this.take();
    this.length = 0;
    return this.parts.pop() as Buffer;
  }

  /** Returns a copy and resets. Keeping the copy does not keep the network buffers alive. */
  take(): Buffer {
    const whole = Buffer.concat(this.parts, this.length);
    this.parts = [];
    this.length = 0;
    return whole;
  }
}
