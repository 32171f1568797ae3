import type { ServerHttp2Stream, ServerStreamResponseOptions } from "node:http2";
import type { CloudResponse } from "../cloud/index.js";
import { type Exchange, MAX_WHOLE_BYTES, MESSAGE, message, Pieces } from "../gateway-api/index.js";
import type { HubShare, Lane } from "./hub-share.js";

/** The answer's own date is in its head. Node's types lack this option. */
const NO_DATE = { sendDate: false } as ServerStreamResponseOptions;

/** Writes one answer to a hub. The head waits for the first message, so that a short answer is one TLS record. */
export class Answer {
  private head: Buffer | undefined;

  /** `keep` stores the exchange in its slot. It is called just before the hub can count on that. */
  constructor(
    private readonly stream: ServerHttp2Stream,
    private readonly exchange: Exchange,
    private readonly share: HubShare,
    private readonly lane: Lane,
    private readonly keep: () => void,
  ) {}

  get mayCompress(): boolean {
    return this.exchange.content === "objects";
  }

  setHead({ status, headers }: Pick<CloudResponse, "status" | "headers">): void {
    this.head = this.exchange.encodeHead(status, headers);
  }

  inTurns(body: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    return this.share.inTurns(body);
  }

  /** With `now`, the head is sent even if there is no message. */
  async send(messages: Buffer[], now = false): Promise<void> {
    if (messages.length > 0 || now) await this.lane.write(this.stream, this.afterHead(messages));
  }

  end(messages: Buffer[]): void {
    this.finish(messages.concat(message(MESSAGE.end)));
  }

  /** Sends any body. A short one goes as one delta, unless it `isLive` and so must not wait for its end. */
  async sendBody({ body, headers }: CloudResponse, isLive: boolean): Promise<void> {
    const pieces = new Pieces(this.mayCompress && !headers["content-encoding"]);
    let [start, bytes]: [Buffer[] | undefined, number] = [isLive ? undefined : [], 0];
    await this.send([], isLive);
    for await (const chunk of this.inTurns(body)) {
      start?.push(chunk);
      bytes += chunk.length;
      if (start && bytes <= MAX_WHOLE_BYTES) continue;
      await this.send(pieces.encode(start ? Buffer.concat(start) : chunk));
      start = undefined;
    }
    if (start) this.finish([this.exchange.encodeWhole(Buffer.concat(start))]);
    else this.end([]);
  }

  private finish(messages: Buffer[]): void {
    const all = this.afterHead(messages);
    this.stream.end(Buffer.concat(all));
    // The stream closes only once the request has been read to its end.
    this.stream.removeAllListeners("readable").resume();
  }

  private afterHead(messages: Buffer[]): Buffer[] {
    const { head } = this;
    if (!head) return messages;
    this.head = undefined;
    this.keep();
    this.stream.respond({ ":status": 200 }, NO_DATE);
    return [head].concat(messages);
  }
}
