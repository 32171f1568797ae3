import { isGuestKey, shelfKey, type Revocations, hashKey } from "../../cache/index.js";
import type { Shelf } from "../../storage/index.js";
import type { Cloud, Headers } from "../../cloud/index.js";
import type { Answer, Wire } from "../response.js";
import type { Exchange } from "../context.js";
import { CloudFault, withFallback } from "../stale-if-error.js";
import { forwardWhole, isRefusedAgain, passOn } from "../forward.js";
import { unknown } from "./read-context.js";

const KEPT_HEADERS = ["content-type", "content-encoding", "etag", "cache-control", "vary", "x-content-type-options"];

/** Whole answers, by identity, path and `Accept`: discovery, `/version`, OpenAPI, and APIs that have no versions. */
export class Documents {
  constructor(
    private readonly cloud: Cloud,
    private readonly shelf: Shelf,
    private readonly revocations: Revocations,
  ) {}

  async answer(exchange: Exchange): Promise<Answer> {
    if (this.cloud.link.state === "offline") return (await this.recall(exchange)) ?? Promise.reject(unknown());
    return withFallback(
      { ...exchange, cloud: this.cloud },
      async (attempt) => {
        // The client's own tag is of no use to us: a 304 to it would leave us with nothing to keep.
        const held = await this.held(exchange);
        const headers = { "if-none-match": held?.headers.etag, "if-modified-since": undefined };
        const wire = await forwardWhole(this.cloud, exchange, { ...attempt, headers });
        if (wire.status >= 500) throw new CloudFault(passOn(wire));
        if (wire.status === 304 && held) return passOn(unlessClientHas(exchange, held));
        if (wire.status === 200 || (wire.status === 404 && held?.status !== 200)) await this.keep(exchange, wire);
        else await this.refused(exchange, wire, () => this.keep(exchange, wire));
        return passOn(unlessClientHas(exchange, wire));
      },
      () => this.recall(exchange),
    );
  }

  async recall(exchange: Exchange): Promise<Answer | undefined> {
    const held = await this.held(exchange);
    return held && { source: "cache", asOf: held.savedAt, is: "whole", ...unlessClientHas(exchange, held) };
  }

  async keep(exchange: Exchange, { status, headers, chunks }: Wire): Promise<void> {
    const kept = Object.fromEntries(KEPT_HEADERS.map((name) => [name, headers[name]]));
    const head = Buffer.from(`${JSON.stringify({ status, headers: kept })}\n`);
    await this.shelf.put(keyOf(exchange), Buffer.concat([head, ...chunks]));
  }

  /** Erases what is held for a request whose 403 or 404 proves true. `keepNotFound` keeps a 404 in its place. */
  async refused(exchange: Exchange, { status }: Wire, keepNotFound?: () => Promise<void>): Promise<void> {
    const key = keyOf(exchange);
    if ((status !== 403 && status !== 404) || !(await this.shelf.has(key))) return;
    await this.revocations.confirm({
      key: `document ${key} ${status}`,
      isCallers: isGuestKey(key),
      isRefusedAgain: (signal) => isRefusedAgain(this.cloud, exchange, status, { signal }),
      erase: () => (status === 404 && keepNotFound ? keepNotFound() : this.shelf.delete(key)),
    });
  }

  private async held(exchange: Exchange): Promise<(Wire & { savedAt: number }) | undefined> {
    const shelved = await this.shelf.get(keyOf(exchange));
    if (!shelved) return undefined;
    const headEnd = shelved.value.indexOf("\n");
    const head: { status: number; headers: Headers } = JSON.parse(shelved.value.toString("utf8", 0, headEnd));
    return { ...head, chunks: [shelved.value.subarray(headEnd + 1)], savedAt: shelved.savedAt };
  }
}

function keyOf({ asker, message }: Exchange): string {
  const [path = "", ...query] = (message.url ?? "").split("?");
  const params = new URLSearchParams(query.join("?"));
  params.delete("timeout");
  params.sort();
  return shelfKey(asker, hashKey(asker.identity, path, params.toString(), message.headers.accept ?? "*/*"));
}

function unlessClientHas({ message }: Exchange, { status, headers, chunks }: Wire): Wire {
  const unchanged = status === 200 && headers.etag !== undefined && headers.etag === message.headers["if-none-match"];
  return unchanged ? { status: 304, headers: { etag: headers.etag }, chunks: [] } : { status, headers, chunks };
}
