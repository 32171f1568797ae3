import {
  type Attempt,
  type CachedObject,
  FROM_CLOUD,
  fromPool,
  heldIn,
  NODE_IDENTITY,
  type Origin,
  type Principal,
  readObjectAnswer,
  recalledFrom,
  tableKey,
} from "../../cache/index.js";
import {
  type GetRead,
  groupResource,
  objectFailure,
  type ResourceRequest,
  statusRepresentation,
  unlessWireError,
} from "../../kube/index.js";
import { hashKey, type RecordTable } from "../../storage/index.js";
import { consistentPath, forwardWhole, isRefusedAgain, passOn, plainBytes } from "../forward.js";
import { type BufferedResponse, type ProxyResponse, statusAnswer } from "../response.js";
import { CloudFault, staleIfError } from "../stale-if-error.js";
import { chooseSource } from "./choose-source.js";
import { type ReadContext, reachOf, unknown } from "./read-context.js";
import type { ResponseCache } from "./response-cache.js";

export class Gets {
  constructor(
    private readonly responseCache: ResponseCache,
    /** Facts that a list cannot tell: that a GET was refused, or that a resource has a `status` to GET. */
    private readonly marks: RecordTable,
    /** Objects that change all the time and matter little. */
    private readonly isLazy: (request: ResourceRequest) => boolean,
  ) {}

  async answer(context: ReadContext<GetRead>): Promise<ProxyResponse> {
    const { cache, read, principal } = context;
    const reach = reachOf(context);
    // A live mirror proves the right to watch, and only the node's right to get follows from that.
    const mirrorWillDo = reach === "pool" || (reach === "cloud" && read.freshness.need !== "latest");
    const mayMirror = mirrorWillDo && principal.identity === NODE_IDENTITY;
    const recalled = mayMirror ? await this.find(context) : undefined;
    const choice = chooseSource(read, reach, heldIn(cache, recalled?.view));
    if (choice === "mirror" && recalled) {
      await context.cache.noteReader(recalled.view, context.owner);
      return answerOf(context, recalled, fromPool(cache, recalled.view) ?? { source: "cache" });
    }
    if (choice === "recall") return (await this.readCached(context)) ?? Promise.reject(unknown());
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
    const recalled = await cache.get(owner, read);
    return recalled && answers(recalled, read) ? recalled : undefined;
  }

  private async readCached(context: ReadContext<GetRead>): Promise<ProxyResponse | undefined> {
    if (!context.cache.keeps) return undefined;
    const recalled = await this.find(context);
    if (!recalled) return this.responseCache.readCached(context);
    await context.cache.noteReader(recalled.view, context.owner);
    return answerOf(context, recalled, recalledFrom(recalled.view));
  }

  /** With `path`, it asks for that in place of the client's. */
  private async forward(context: ReadContext<GetRead>, attempt: Attempt, path?: string): Promise<ProxyResponse> {
    const { cloud, cache, read, owner, request } = context;
    const highWater = cache.singles.highWater(owner.identity, request);
    const forwarding = forwardWhole(cloud, context, path ? { ...attempt, path } : attempt);
    const buffered = await (cache.keeps ? cache.whenVerified(forwarding) : forwarding);
    if (buffered.status >= 500) throw new CloudFault(passOn(buffered));
    const said = await plainBytes(buffered)
      .then((body) => readObjectAnswer(buffered.headers, body, read.representations[0]))
      .catch(unlessWireError);
    const isConsistent = read.freshness.need === "latest" || path !== undefined;
    if (!isConsistent && (buffered.status === 200 || buffered.status === 404)) {
      // A server whose own cache lags must not take the client back in time.
      const held = await cache.get(owner, read);
      const version = said?.kind === "object" ? said.item.version : 0;
      const isOlder = held?.kind === "present" ? version < held.item.version : version > 0 && held !== undefined;
      if (isOlder) return this.forward(context, attempt, consistentPath(context));
    }
    if (buffered.status !== 200 || said?.kind !== "object") {
      // A 404 that does not name the object is about its resource. One from a server's own cache may lag.
      const isGone =
        buffered.status === 404 && said?.kind === "status" && said.name === read.name && !request.subresource;
      const provenUpTo = isConsistent ? highWater : 0;
      if (cache.keeps) await this.noteRefusal(context, buffered, isGone ? provenUpTo : undefined);
      return passOn(buffered);
    }
    const { representation, listEnvelope, item } = said;
    if (cache.keeps) {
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
    const { cloud, cache, read, principal, owner, request } = context;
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
    // A name with no namespace gets a 404 from a namespaced resource too, which says nothing against its lists.
    const revokesViews = status === 403 ? !request.subresource : request.namespace !== "";
    const erase = async (): Promise<void> => {
      await this.marks.put(key, Buffer.alloc(0));
      if (revokesViews) await cache.revoke(spec, status);
    };
    if (await this.marks.has(key)) return;
    const name = status === 403 ? read.name : undefined;
    const holds = ({ identity }: Principal): boolean => cache.catalog.about(identity, request, name).length > 0;
    if (!holds(principal) && !holds(owner)) return erase();
    await cache.revocations.confirm({
      key: `get ${key} ${status}`,
      isCallers: principal.identity !== NODE_IDENTITY,
      isRefusedAgain: (signal) => isRefusedAgain(cloud, context, status, { signal }),
      isNeeded: () => cache.isNeeded(spec),
      erase,
    });
  }
}

/** Not if the client asks for a later version than we know, or on a path that the resource does not have. */
function answers({ view }: CachedObject, { freshness, query }: GetRead): boolean {
  if ("version" in freshness && view.record.checkpoint < freshness.version) return false;
  const sample = view.peek()?.sample();
  return !sample || Boolean(sample.namespace) === Boolean(query.namespace);
}

/** Every GET needs one, and hashing it is a twentieth of a cached answer. */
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

function answerOf({ read }: ReadContext<GetRead>, recalled: CachedObject, origin: Origin): ProxyResponse {
  if (recalled.kind === "gone")
    return statusAnswer(objectFailure(404, read.query, read.name), origin, statusRepresentation(read.representations));
  const { representation, listEnvelope } = recalled.view.record;
  return { kind: "object", representation, listEnvelope, item: recalled.item, ...origin };
}
