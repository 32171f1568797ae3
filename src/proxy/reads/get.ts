/** Answers a get from the cloud, from a live mirror or from disk, and caches what the cloud returns. */
import {
  type Attempt,
  type CachedObject,
  cachedOrigin,
  FROM_CLOUD,
  fromPool,
  livenessOf,
  NODE_IDENTITY,
  type Origin,
  type Principal,
  readObjectResponse,
  tableKey,
} from "../../cache/index.js";
import {
  type GetRead,
  groupResource,
  ignoreWireError,
  objectFailure,
  type ResourceRequest,
  statusRepresentation,
} from "../../kube/index.js";
import { hashKey, type RecordTable } from "../../storage/index.js";
import { asProxyResponse, consistentPath, decompressedBody, isRefusedAgain } from "../forward.js";
import { type BufferedResponse, type ProxyResponse, statusResponse } from "../response.js";
import { staleIfError } from "../stale-if-error.js";
import { chooseSource } from "./choose-source.js";
import { cacheMiss, forwardRead, type ReadContext, reachOf } from "./read-context.js";
import type { ResponseCache } from "./response-cache.js";

export class Gets {
  constructor(
    private readonly responseCache: ResponseCache,
    /** Records what a list cannot show: that a GET was refused, or that a resource has a `status` subresource. */
    private readonly marks: RecordTable,
    /** Whether the object changes constantly and matters little, such as the node's Lease. */
    private readonly isLazy: (request: ResourceRequest) => boolean,
  ) {}

  async answer(context: ReadContext<GetRead>): Promise<ProxyResponse> {
    const { cache, read, principal } = context;
    const reach = reachOf(context);
    // A live mirror proves only the right to watch. That implies the right to get for the node, but not for a caller.
    const isMirrorFreshEnough = reach === "pool" || (reach === "cloud" && read.freshness.need !== "latest");
    const mayMirror = isMirrorFreshEnough && principal.identity === NODE_IDENTITY;
    const cached = mayMirror ? await this.find(context) : undefined;
    const choice = chooseSource(read, reach, livenessOf(cache, cached?.view));
    if (choice === "mirror" && cached) {
      await cache.noteReader(cached.view, context.owner);
      return answerOf(context, cached, fromPool(cache, cached.view) ?? { source: "cache" });
    }
    if (choice === "cached") return (await this.readCached(context)) ?? Promise.reject(cacheMiss());
    return staleIfError(
      context,
      (attempt) => this.forward(context, attempt),
      () => this.readCached(context),
    );
  }

  private async find(context: ReadContext<GetRead>): Promise<CachedObject | undefined> {
    const { cache, owner, read, request } = context;
    if (await this.marks.has(refusedKey(context))) return undefined;
    if (request.subresource && !(await this.marks.has(subresourceKey(context)))) return undefined;
    const cached = await cache.get(owner, read);
    return cached && canAnswer(cached, read) ? cached : undefined;
  }

  private async readCached(context: ReadContext<GetRead>): Promise<ProxyResponse | undefined> {
    if (!context.cache.isPersistent) return undefined;
    const cached = await this.find(context);
    if (!cached) return this.responseCache.readCached(context);
    await context.cache.noteReader(cached.view, context.owner);
    return answerOf(context, cached, cachedOrigin(cached.view));
  }

  /** `path` replaces the client's path and query. */
  private async forward(context: ReadContext<GetRead>, attempt: Attempt, path?: string): Promise<ProxyResponse> {
    const { cache, read, owner, request } = context;
    const highWater = cache.singles.highWater(owner.identity, request);
    const buffered = await forwardRead(context, attempt, path);
    const parsed = await decompressedBody(buffered)
      .then((body) => readObjectResponse(buffered.headers, body, read.representations[0]))
      .catch(ignoreWireError);
    const isConsistent = read.freshness.need === "latest" || path !== undefined;
    if (!isConsistent && (buffered.status === 200 || buffered.status === 404)) {
      // A server whose watch cache lags must not give the client older state than the hub has.
      const held = await cache.get(owner, read);
      const version = parsed?.kind === "object" ? parsed.item.version : 0;
      const isOlder = held?.kind === "present" ? version < held.item.version : version > 0 && held !== undefined;
      if (isOlder) return this.forward(context, attempt, consistentPath(context));
    }
    if (buffered.status !== 200 || parsed?.kind !== "object") {
      // A 404 that does not name the object is about its resource. One from the server's watch cache may be outdated.
      const isGone =
        buffered.status === 404 && parsed?.kind === "status" && parsed.name === read.name && !request.subresource;
      const provenUpTo = isConsistent ? highWater : 0;
      if (cache.isPersistent) await this.noteRefusal(context, buffered, isGone ? provenUpTo : undefined);
      return asProxyResponse(buffered);
    }
    const { representation, listEnvelope, item } = parsed;
    if (cache.isPersistent) {
      await this.marks.delete(refusedKey(context));
      if (request.subresource) await this.marks.put(subresourceKey(context), Buffer.alloc(0));
      if (item.version === 0 || item.name !== read.name) await this.responseCache.keep(context, buffered);
      else await cache.singles.noteObject(owner, request, representation, listEnvelope, item, this.isLazy(request));
    }
    return { kind: "object", representation, listEnvelope, item, buffered, ...FROM_CLOUD };
  }

  private async noteRefusal(
    context: ReadContext<GetRead>,
    buffered: BufferedResponse,
    goneUpTo: number | undefined,
  ): Promise<void> {
    const { cache, read, principal, owner, request } = context;
    const { status } = buffered;
    await this.responseCache.refused(context, buffered);
    const key = refusedKey(context);
    if (goneUpTo !== undefined) {
      await this.marks.delete(key);
      return cache.singles.noteAbsence(owner, request, { kind: "gone", uid: "" }, goneUpTo);
    }
    if (status !== 403 && (status !== 404 || request.subresource)) return;
    const spec = {
      identity: principal.identity,
      query: read.query,
      asked: read.representations[0],
      single: status === 403,
    };
    // A namespaced resource also returns 404 for a name with no namespace, which does not invalidate its lists.
    const revokesViews = status === 403 ? !request.subresource : request.namespace !== "";
    const erase = async (): Promise<void> => {
      await this.marks.put(key, Buffer.alloc(0));
      if (revokesViews) await cache.revoke(spec, status);
    };
    if (await this.marks.has(key)) return;
    const name = status === 403 ? read.name : undefined;
    const hasViews = ({ identity }: Principal): boolean => cache.catalog.about(identity, request, name).length > 0;
    if (!hasViews(principal) && !hasViews(owner)) return erase();
    await cache.revocations.confirm({
      key: `get ${key} ${status}`,
      isCallerData: principal.identity !== NODE_IDENTITY,
      isRefusedAgain: (signal) => isRefusedAgain(context, status, { signal }),
      isNeeded: () => cache.isNeeded(spec),
      erase,
    });
  }
}

/**
 * False if the client asks for a later version than the view has, or if the path has the wrong scope for the resource.
 */
function canAnswer({ view }: CachedObject, { freshness, query }: GetRead): boolean {
  if ("version" in freshness && view.record.checkpoint < freshness.version) return false;
  const sample = view.peek()?.sample();
  return !sample || Boolean(sample.namespace) === Boolean(query.namespace);
}

/** Memoizes the key. Every GET needs one, and hashing it takes a twentieth of the time of a cached response. */
const refusedKeys = new WeakMap<ResourceRequest, { identity: string; key: string }>();

function refusedKey({ principal, request }: ReadContext): string {
  const { identity } = principal;
  const known = refusedKeys.get(request);
  if (known?.identity === identity) return known.key;
  const { namespace, name, subresource } = request;
  const key = tableKey(principal, hashKey("refused", identity, groupResource(request), namespace, name, subresource));
  refusedKeys.set(request, { identity, key });
  return key;
}

function subresourceKey({ principal, request }: ReadContext): string {
  return tableKey(principal, hashKey("subresource", principal.identity, groupResource(request), request.subresource));
}

function answerOf({ read }: ReadContext<GetRead>, cached: CachedObject, origin: Origin): ProxyResponse {
  if (cached.kind === "gone")
    return statusResponse(
      objectFailure(404, read.query, read.name),
      origin,
      statusRepresentation(read.representations),
    );
  const { representation, listEnvelope } = cached.view.record;
  return { kind: "object", representation, listEnvelope, item: cached.item, ...origin };
}
