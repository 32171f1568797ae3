import { type Cache, tableKey } from "../../cache/index.js";
import type { Cloud, Headers } from "../../cloud/index.js";
import { hashKey, isCallerKey, type RecordTable } from "../../storage/index.js";
import type { RequestContext } from "../context.js";
import { forwardWhole, isRefusedAgain, passOn } from "../forward.js";
import type { BufferedResponse, ProxyResponse } from "../response.js";
import { CloudFault, staleIfError } from "../stale-if-error.js";
import { unknown } from "./read-context.js";

const KEPT_HEADERS = ["content-type", "content-encoding", "etag", "cache-control", "vary", "x-content-type-options"];

/** Whole answers, by identity, path and `Accept`: discovery, `/version`, OpenAPI, and APIs that have no versions. */
export class ResponseCache {
  constructor(
    private readonly cloud: Cloud,
    private readonly table: RecordTable,
    private readonly revocations: Cache["revocations"],
  ) {}

  async answer(context: RequestContext): Promise<ProxyResponse> {
    if (this.cloud.link.state === "offline") return (await this.readCached(context)) ?? Promise.reject(unknown());
    return staleIfError(
      { ...context, cloud: this.cloud },
      async (attempt) => {
        // The client's own tag is of no use to us: a 304 to it would leave us with nothing to keep.
        const held = await this.held(context);
        const headers = { "if-none-match": held?.headers.etag, "if-modified-since": undefined };
        const buffered = await forwardWhole(this.cloud, context, { ...attempt, headers });
        if (buffered.status >= 500) throw new CloudFault(passOn(buffered));
        if (buffered.status === 304 && held) return passOn(unlessClientHas(context, held));
        if (buffered.status === 200 || (buffered.status === 404 && held?.status !== 200))
          await this.keep(context, buffered);
        else await this.refused(context, buffered, () => this.keep(context, buffered));
        return passOn(unlessClientHas(context, buffered));
      },
      () => this.readCached(context),
    );
  }

  async readCached(context: RequestContext): Promise<ProxyResponse | undefined> {
    const held = await this.held(context);
    return held && { source: "cache", asOf: held.savedAt, kind: "whole", ...unlessClientHas(context, held) };
  }

  async keep(context: RequestContext, { status, headers, chunks }: BufferedResponse): Promise<void> {
    const kept = Object.fromEntries(KEPT_HEADERS.map((name) => [name, headers[name]]));
    const head = Buffer.from(`${JSON.stringify({ status, headers: kept })}\n`);
    await this.table.put(keyOf(context), Buffer.concat([head, ...chunks]));
  }

  /** Erases what is held for a request whose 403 or 404 proves true. `keepNotFound` keeps a 404 in its place. */
  async refused(
    context: RequestContext,
    { status }: BufferedResponse,
    keepNotFound?: () => Promise<void>,
  ): Promise<void> {
    const key = keyOf(context);
    if ((status !== 403 && status !== 404) || !(await this.table.has(key))) return;
    await this.revocations.confirm({
      key: `document ${key} ${status}`,
      isCallers: isCallerKey(key),
      isRefusedAgain: (signal) => isRefusedAgain(this.cloud, context, status, { signal }),
      erase: () => (status === 404 && keepNotFound ? keepNotFound() : this.table.delete(key)),
    });
  }

  private async held(context: RequestContext): Promise<(BufferedResponse & { savedAt: number }) | undefined> {
    const stored = await this.table.get(keyOf(context));
    if (!stored) return undefined;
    const headEnd = stored.value.indexOf("\n");
    const head: { status: number; headers: Headers } = JSON.parse(stored.value.toString("utf8", 0, headEnd));
    return { ...head, chunks: [stored.value.subarray(headEnd + 1)], savedAt: stored.savedAt };
  }
}

function keyOf({ principal, message }: RequestContext): string {
  const [path = "", ...query] = (message.url ?? "").split("?");
  const params = new URLSearchParams(query.join("?"));
  params.delete("timeout");
  params.sort();
  return tableKey(principal, hashKey(principal.identity, path, params.toString(), message.headers.accept ?? "*/*"));
}

function unlessClientHas({ message }: RequestContext, { status, headers, chunks }: BufferedResponse): BufferedResponse {
  const unchanged = status === 200 && headers.etag !== undefined && headers.etag === message.headers["if-none-match"];
  return unchanged ? { status: 304, headers: { etag: headers.etag }, chunks: [] } : { status, headers, chunks };
}
