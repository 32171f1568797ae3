import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import type { Json } from "./client.js";
import { until } from "./until.js";

/** An open watch, which collects its events as they come. */
export class Watch {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  /** JSON events parsed; protobuf events as Buffers, without their length. A refusal's `Status` lands here too. */
  readonly events: Json[] = [];
  ended = false;
  /** Set when the stream broke off instead of ending cleanly. */
  error: Error | undefined;
  readonly #response: IncomingMessage;

  constructor(response: IncomingMessage) {
    this.#response = response;
    this.status = response.statusCode as number;
    this.headers = response.headers;
    const collect = (chunks: AsyncIterable<Buffer>) => this.#collect(chunks);
    const reading =
      this.headers["content-encoding"] === "gzip" ? pipeline(response, createGunzip(), collect) : collect(response);
    void reading
      .catch((error) => {
        this.error = error;
      })
      .finally(() => {
        this.ended = true;
      });
  }

  /** A JSON watch's events as "ADDED name", without bookmarks. */
  get changes(): string[] {
    return this.events
      .filter((event) => event.type !== "BOOKMARK")
      .map(({ type, object }) => `${type} ${object?.metadata?.name ?? object?.code}`);
  }

  /** The first event that matches, whether it has come already or comes later. */
  waitFor(matches: (event: Json) => unknown, timeoutMs?: number): Promise<Json> {
    const what = () => `an event for which ${matches}; got [${this.changes}]${this.ended ? " and the end" : ""}`;
    return until(() => this.events.find(matches), what, timeoutMs);
  }

  close(): void {
    this.#response.destroy();
  }

  async #collect(chunks: AsyncIterable<Buffer>): Promise<void> {
    const protobuf = this.headers["content-type"]?.includes("protobuf");
    const framed = this.status === 200;
    let rest: Buffer = Buffer.alloc(0);
    for await (const chunk of chunks) {
      rest = Buffer.concat([rest, chunk]);
      if (framed) rest = protobuf ? this.#takeFrames(rest) : this.#takeLines(rest);
    }
    if (!rest.length) return;
    if (framed) throw new Error("The watch ended in the middle of an event");
    this.events.push(protobuf ? rest : JSON.parse(rest.toString()));
  }

  #takeFrames(bytes: Buffer): Buffer {
    let rest = bytes;
    while (rest.length >= 4 && rest.length >= 4 + rest.readUInt32BE()) {
      const end = 4 + rest.readUInt32BE();
      this.events.push(rest.subarray(4, end));
      rest = rest.subarray(end);
    }
    return rest;
  }

  #takeLines(bytes: Buffer): Buffer {
    const end = bytes.lastIndexOf("\n") + 1;
    for (const line of bytes.toString("utf8", 0, end).split("\n")) {
      if (line) this.events.push(JSON.parse(line));
    }
    return bytes.subarray(end);
  }
}
