import { type Cache, type CacheStorage, type Principal, tableKey } from "../../cache/index.js";
import type { Headers } from "../../cloud/index.js";
import { hashKey, isCallerKey, type RecordTable } from "../../storage/index.js";
import type { RequestContext } from "../context.js";
import { asProxyResponse, forwardBuffered, isRefusedAgain } from "../forward.js";
import type { BufferedResponse, ProxyResponse } from "../response.js";
import { staleIfError, UpstreamServerError } from "../stale-if-error.js";
import { cacheMiss } from "./read-context.js";

const KEPT_HEADERS = ["content-type", "content-encoding", "etag", "cache-control", "vary", "x-content-type-options"];

/** This holds discovery and OpenAPI of a cluster with hundreds of groups, for a dozen identities. */
const BOUNDS = { entries: 5_000, bytes: 64 * 1024 * 1024 };

/** The parts of a request that select a cached response. */
export interface DocumentRequest {
  principal: Principal;
  message: { url?: string | undefined; headers: { accept?: string | undefined } };
}

/**
 * Caches whole responses by identity, path and `Accept`. It serves discovery, `/version`, OpenAPI, and APIs whose
 * objects have no resourceVersion.
 */
export class ResponseCache {
  private readonly table: RecordTable;

  constructor(
    storage: CacheStorage,
    private readonly revocations: Cache["revocations"],
  ) {
    this.table = storage.table("documents", "bulk", BOUNDS);
  }

  has(request: DocumentRequest): Promise<boolean> {
    return this.table.has(keyOf(request));
  }

  async answer(context: RequestContext): Promise<ProxyResponse> {
    if (context.cloud.link.state === "offline") return (await this.readCached(context)) ?? Promise.reject(cacheMiss());
    return staleIfError(
      context,
      async (attempt) => {
        // The hub sends its own ETag. A 304 for the client's would leave it nothing to cache.
        const stored = await this.load(context);
        const headers = { "if-none-match": stored?.headers.etag, "if-modified-since": undefined };
        const buffered = await forwardBuffered(context, { ...attempt, headers });
        if (buffered.status >= 500) throw new UpstreamServerError(asProxyResponse(buffered));
        if (buffered.status === 304 && stored) return asProxyResponse(unlessClientHas(context, stored));
        if (buffered.status === 200 || (buffered.status === 404 && stored?.status !== 200))
          await this.keep(context, buffered);
        else await this.refused(context, buffered, () => this.keep(context, buffered));
        return asProxyResponse(unlessClientHas(context, buffered));
      },
      () => this.readCached(context),
    );
  }

  async readCached(context: RequestContext): Promise<ProxyResponse | undefined> {
    const stored = await this.load(context);
    return stored && { source: "cache", asOf: stored.savedAt, kind: "whole", ...unlessClientHas(context, stored) };
  }

  async keep(context: DocumentRequest, { status, headers, chunks }: BufferedResponse): Promise<void> {
    const kept = Object.fromEntries(KEPT_HEADERS.map((name) => [name, headers[name]]));
    const head = Buffer.from(`${JSON.stringify({ status, headers: kept })}\n`);
    await this.table.put(keyOf(context), Buffer.concat([head, ...chunks]));
  }

  /** Erases the cached response if this 403 or 404 is confirmed. `keepNotFound` caches a confirmed 404 in its place. */
  async refused(
    context: RequestContext,
    { status }: BufferedResponse,
    keepNotFound?: () => Promise<void>,
  ): Promise<void> {
    const key = keyOf(context);
    if ((status !== 403 && status !== 404) || !(await this.table.has(key))) return;
    await this.revocations.confirm({
      key: `document ${key} ${status}`,
      isCallerData: isCallerKey(key),
      isRefusedAgain: (signal) => isRefusedAgain(context, status, { signal }),
      erase: () => (status === 404 && keepNotFound ? keepNotFound() : this.table.delete(key)),
    });
  }

  private async load(context: RequestContext): Promise<(BufferedResponse & { savedAt: number }) | undefined> {
    const record = await this.table.get(keyOf(context));
    if (!record) return undefined;
    const headEnd = record.value.indexOf("\n");
    const head: { status: number; headers: Headers } = JSON.parse(record.value.toString("utf8", 0, headEnd));
    return { ...head, chunks: [record.value.subarray(headEnd + 1)], savedAt: record.savedAt };
  }
}

function keyOf({ principal, message }: DocumentRequest): string {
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
