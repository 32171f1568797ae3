/** The messages in the body of a request or a response. Each begins with its length and type, as one varint. */
import type { Readable } from "node:stream";
import { LinkError } from "../cloud/index.js";
import { WireError } from "../kube/index.js";

export const MESSAGE = {
  /** First in each direction: the request, or the status and headers of its answer. */
  head: 0,
  /** A whole body, as a delta against the slot. Nothing follows it. */
  whole: 1,
  /** A piece of a body, as a delta against the pieces before it. */
  data: 2,
  /** Neighbours in a list that the hub holds. */
  held: 3,
  /** A watch event, as a delta against the event before it. */
  event: 4,
  /** A watch event, as a delta against an object that the hub holds. */
  change: 5,
  /** One bookmark in a watch, or those of many watches on their shared stream. */
  bookmark: 6,
  /** The body is complete. A stream that closes without this or `whole` was cut short. */
  end: 7,
} as const;

/** There is room for as many types again. */
const TYPES = 16;
/** Eight bytes of seven bits each hold any safe integer. */
const MAX_VARINT_BYTES = 8;
export const EMPTY: Buffer = Buffer.alloc(0);

/** Joins fields. A number becomes a varint. */
export function pack(...fields: (number | Buffer)[]): Buffer {
  return Buffer.concat(fields.map((field) => (typeof field === "number" ? varint(field) : field)));
}

function varint(value: number): Buffer {
  const bytes: number[] = [];
  for (let rest = value; ; rest = Math.floor(rest / 128)) {
    bytes.push((rest % 128) + (rest < 128 ? 0 : 128));
    if (rest < 128) return Buffer.from(bytes);
  }
}

/** A field that begins with its length. */
export function sized(bytes: Buffer): Buffer {
  return pack(bytes.length, bytes);
}

export function uint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeUInt32BE(value >>> 0);
  return bytes;
}

export function message(type: number, ...fields: (number | Buffer)[]): Buffer {
  const content = pack(...fields);
  return pack(content.length * TYPES + type, content);
}

/** Reads fields in turn. It throws a `WireError` past the end. */
export class Fields {
  private at = 0;

  constructor(private readonly content: Buffer) {}

  get isAtEnd(): boolean {
    return this.at === this.content.length;
  }

  number(): number {
    let value = 0;
    for (let index = 0; index < MAX_VARINT_BYTES; index++) {
      const byte = this.content[this.at++];
      if (byte === undefined) break;
      value += (byte % 128) * 128 ** index;
      if (byte < 128 && Number.isSafeInteger(value)) return value;
    }
    throw new WireError("a number in a message has no end");
  }

  bytes(length: number): Buffer {
    if (this.at + length > this.content.length) throw new WireError("a message is too short");
    this.at += length;
    return this.content.subarray(this.at - length, this.at);
  }

  sized(): Buffer {
    return this.bytes(this.number());
  }

  uint32(): number {
    return this.bytes(4).readUInt32BE();
  }

  rest(): Buffer {
    return this.bytes(this.content.length - this.at);
  }
}

export interface Message {
  type: number;
  fields: Fields;
}

/** Splits a stream into messages. It reads only on demand, so a slow reader slows the sender. */
export class MessageReader {
  /** The bytes that it has read so far. */
  byteCount = 0;
  private chunks: Buffer[] = [];
  private length = 0;
  private next: { type: number; length: number } | undefined;
  private resolve: (() => void) | undefined;
  private isOver = false;
  private wasWoken = false;

  /** `admit` gets each message's length before its bytes are collected, and throws to refuse it. */
  constructor(
    private readonly source: Readable,
    private readonly admit: (length: number) => void,
  ) {
    const onOver = (): void => {
      this.isOver = true;
      this.wake();
    };
    this.isOver = source.destroyed;
    source
      .on("readable", () => this.wake())
      .on("end", onOver)
      .on("close", onOver);
  }

  /** Whether a part of a message has arrived. */
  get isWithinMessage(): boolean {
    return this.next !== undefined || this.length > 0;
  }

  /** The next message, if all of it has arrived. */
  take(): Message | undefined {
    for (;;) {
      this.next ??= this.takeLength();
      if (this.next && this.length >= this.next.length) {
        const { type, length } = this.next;
        this.next = undefined;
        return { type, fields: new Fields(this.takeBytes(length)) };
      }
      this.wasWoken = false;
      const chunk: Buffer | null = this.source.destroyed ? null : this.source.read();
      if (!chunk) return undefined;
      this.chunks.push(chunk);
      this.length += chunk.length;
      this.byteCount += chunk.length;
    }
  }

  /** Call it when `take` gave nothing. It resolves once there may be more, and throws if the stream is over. */
  async more(): Promise<void> {
    if (this.isOver) throw this.source.errored ?? new LinkError("reset", true, "the answer was cut short");
    if (!this.wasWoken) {
      await new Promise<void>((resolve) => {
        this.resolve = resolve;
      });
    }
    this.wasWoken = false;
  }

  async read(): Promise<Message> {
    for (;;) {
      const next = this.take();
      if (next) return next;
      await this.more();
    }
  }

  /** Resolves the `more` that follows the last `take`. */
  wake(): void {
    this.wasWoken = true;
    this.resolve?.();
    this.resolve = undefined;
  }

  private takeLength(): { type: number; length: number } | undefined {
    const start = Buffer.concat(this.chunks, Math.min(this.length, MAX_VARINT_BYTES));
    const last = start.findIndex((byte) => byte < 128);
    if (last < 0 && start.length < MAX_VARINT_BYTES) return undefined;
    const both = new Fields(this.takeBytes(last + 1)).number();
    const length = Math.floor(both / TYPES);
    this.admit(length);
    return { type: both % TYPES, length };
  }

  private takeBytes(length: number): Buffer {
    const all = this.chunks.length === 1 ? (this.chunks[0] as Buffer) : Buffer.concat(this.chunks, this.length);
    this.length -= length;
    this.chunks = this.length > 0 ? [all.subarray(length)] : [];
    return all.subarray(0, length);
  }
}
