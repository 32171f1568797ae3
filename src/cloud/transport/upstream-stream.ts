import { Readable } from "node:stream";
import { type CloudRequest, type CloudResponse, type Headers, LinkError } from "../contract.js";

export type Direction = "sent" | "received";

/** A request as it goes on the wire, with the server's path prefix and the speaker's token in place. */
export interface Outgoing extends Omit<CloudRequest, "account"> {
  /** A watch or a followed log, whose body may be quiet for as long as it likes. */
  endless: boolean;
  count(direction: Direction, bytes: number): void;
}

/** A transport's hold on one running request. */
export interface Flow {
  resume(): void;
  cancel(): void;
}

/** One version of HTTP on one open socket. It never reconnects, so it can never send a request twice. */
export interface Transport {
  /** How many requests it carries at once; 0 once it takes no more. */
  capacity(): number;
  /** Throws if the request is not valid HTTP. */
  send(upstream: UpstreamStream): Flow;
  /** Makes the server send some bytes. HTTP/1.1 has no way to. While one ping is out, another is ignored. */
  ping?(onAnswer: () => void): void;
  close(): void;
}

/** The server acknowledges each slice, so even at 64 kbit/s an upload is heard from twice a second. */
const SLICE_BYTES = 4096;

/** A smaller request body crosses even a 16 kbit/s link before the server can be taken for stalled. */
const LARGE_UPLOAD_BYTES = 16 * 1024;

/** Framing and compressed headers, roughly, for each request and each answer. */
const HEADER_ESTIMATE_BYTES = 100;

/** One request and its answer, whatever carries them. It ends once: whole, failed or abandoned. */
export class UpstreamStream {
  readonly response: Promise<CloudResponse>;
  private resolve!: (response: CloudResponse) => void;
  private reject!: (error: unknown) => void;
  private flow: Flow | undefined;
  private body: Readable | undefined;
  private missingBytes = 0;
  private uploadedBytes = 0;
  private readerIsFull = false;
  private over = false;
  private readonly abort = (): void => this.fail(this.request.signal?.reason);

  constructor(
    readonly request: Outgoing,
    private readonly onAnswer: () => void,
    private readonly onOver: (error: unknown) => void,
  ) {
    this.response = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  /** Whether the server owes us bytes now. */
  get waiting(): boolean {
    return !this.body || !(this.request.endless || this.readerIsFull);
  }

  get hasHeaders(): boolean {
    return this.body !== undefined;
  }

  /** Whether a download or a large upload is under way, behind which other answers may be queued. */
  get transferring(): boolean {
    return this.body ? this.waiting : this.uploadedBytes > LARGE_UPLOAD_BYTES;
  }

  start(transport: Transport): void {
    try {
      this.request.signal?.throwIfAborted();
      this.request.signal?.addEventListener("abort", this.abort);
      this.flow = transport.send(this);
      this.request.count("sent", HEADER_ESTIMATE_BYTES);
    } catch (error) {
      this.fail(error);
    }
  }

  /** The request's body. A stream is never destroyed here: its owner may still have to answer on that socket. */
  async *upload(): AsyncGenerator<Buffer> {
    const { body } = this.request;
    if (!body) return;
    try {
      for await (const chunk of Buffer.isBuffer(body) ? [body] : body.iterator({ destroyOnReturn: false })) {
        const bytes: Buffer = Buffer.isBuffer(chunk) ? chunk : Buffer.from(chunk);
        for (let start = 0; start < bytes.length; start += SLICE_BYTES) {
          if (this.over) return;
          const slice = bytes.subarray(start, start + SLICE_BYTES);
          this.request.count("sent", slice.length);
          this.uploadedBytes += slice.length;
          yield slice;
        }
      }
    } catch (error) {
      // This cancels the request first, so the server never takes half a body for a whole one.
      this.fail(error);
    }
  }

  onHeaders(status: number, headers: Headers): void {
    if (this.over) return;
    const hasBody = this.request.method !== "HEAD" && status !== 304;
    this.missingBytes = hasBody ? Number(headers["content-length"] ?? 0) : 0;
    this.body = new Readable({
      read: () => {
        this.readerIsFull = false;
        if (!this.over) this.flow?.resume();
      },
      destroy: (error, done) => {
        if (this.finish(undefined)) this.flow?.cancel();
        done(error);
      },
    });
    // The link may fail before the reader has begun. It then finds the error on the stream.
    this.body.on("error", () => {});
    this.request.count("received", HEADER_ESTIMATE_BYTES);
    this.onAnswer();
    this.resolve({ status, headers, body: this.body });
  }

  /** Returns false when the transport should pause until `resume`. */
  onData(chunk: Buffer): boolean {
    if (this.over) return true;
    this.request.count("received", chunk.length);
    this.missingBytes -= chunk.length;
    this.readerIsFull = !this.body?.push(chunk);
    return !this.readerIsFull;
  }

  onEnd(): void {
    if (!this.body || this.missingBytes > 0) this.fail(new LinkError("reset", true, "the answer was cut short"));
    else if (this.finish(undefined)) this.body.push(null);
  }

  fail(error: unknown): void {
    if (!this.finish(error)) return;
    this.flow?.cancel();
    if (this.body) this.body.destroy(error instanceof Error ? error : new Error(String(error)));
    else this.reject(error);
  }

  private finish(error: unknown): boolean {
    if (this.over) return false;
    this.over = true;
    this.request.signal?.removeEventListener("abort", this.abort);
    this.onOver(error);
    return true;
  }
}
