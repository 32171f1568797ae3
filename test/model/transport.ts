import { once } from "node:events";
import http, { type IncomingHttpHeaders } from "node:http";
import http2 from "node:http2";
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import type { Target } from "../lab/index.js";

export interface Response {
  status: number;
  headers: IncomingHttpHeaders;
  body: Readable;
}

/** Connects as Go's client does: it accepts gzip, and over TLS all its requests share one HTTP/2 connection. */
export class Transport {
  #session: http2.ClientHttp2Session | undefined;

  constructor(
    private readonly target: Target,
    private readonly userAgent: string,
  ) {}

  async get(path: string, accept: string, signal: AbortSignal): Promise<Response> {
    const sent = { accept, "accept-encoding": "gzip", "user-agent": this.userAgent };
    const secure = this.target.url.startsWith("https:");
    const response = await (secure ? this.#overHttp2(path, sent, signal) : this.#overHttp1(path, sent, signal));
    if (response.headers["content-encoding"] !== "gzip") return response;
    return { ...response, body: pipeline(response.body, createGunzip(), () => {}) };
  }

  close(): void {
    this.#session?.destroy();
  }

  #overHttp1(path: string, headers: Record<string, string>, signal: AbortSignal): Promise<Response> {
    return new Promise((resolve, reject) => {
      http
        .get(this.target.url + path, { headers, signal, agent: false }, (body) =>
          resolve({ status: body.statusCode as number, headers: body.headers, body }),
        )
        .on("error", reject);
    });
  }

  async #overHttp2(path: string, sent: Record<string, string>, signal: AbortSignal): Promise<Response> {
    const { url, ca, cert, key } = this.target;
    if (!this.#session || this.#session.destroyed || this.#session.closed) {
      // Go's window, so that acknowledgements cost what they cost there.
      const initialWindowSize = 4 * 1024 * 1024;
      const session = http2.connect(url, { ca, cert, key, settings: { initialWindowSize } }, () =>
        session.setLocalWindowSize(initialWindowSize),
      );
      this.#session = session.on("error", () => {});
    }
    const body = this.#session.request({ ":path": path, ...sent }, { signal }).on("error", () => {});
    const closed = new AbortController();
    body.once("close", () => closed.abort());
    const [headers] = await once(body, "response", { signal: closed.signal });
    return { status: headers[":status"], headers, body };
  }
}
