/**
 * Answers the node's reads from the imported cache, when neither the cloud nor the hub's own cache can.
 *
 * - Only the node's identity is answered. A get or a list is answered only after a link error or a 503.
 * - Every imported list has the resourceVersion `IMPORT_VERSION`, and no watch resumes from it in the cloud.
 * - A client that names a real resourceVersion gets nothing from the import.
 *
 * For example, a node switches from YurtHub while it is offline. Kubelet lists its pods, gets the imported list at
 * version 1, and watches from 1. That watch stays silent until the link is up, and then ends with 410. Kubelet lists
 * again and gets the cloud's state.
 */

import { PassThrough } from "node:stream";
import { Emitter } from "../base/index.js";
import { expired, isKubelet, NODE_IDENTITY, type Origin, UpstreamStatusError } from "../cache/index.js";
import { LinkError } from "../cloud/index.js";
import {
  codecFor,
  keyMatches,
  matcherFor,
  objectFailure,
  parseRead,
  queryForName,
  queryPath,
  type RawObject,
  type Read,
  type ResourceRequest,
  remainder,
  StatusError,
  type WatchRead,
} from "../kube/index.js";
import { type Middleware, type ProxyResponse, type RequestContext, statusOf, statusResponse } from "../proxy/index.js";
import { IMPORT_VERSION, listEnvelopeOf } from "./imported-cache.js";
import { type EntryRef, kindOf, NODES, queryOf } from "./kinds.js";
import { isUp, type RefetchOptions, removeIfRefused } from "./refetch.js";

type ResourceContext = RequestContext<ResourceRequest>;
type Found = { ref: EntryRef; items: RawObject[] };

/** The default and the maximum duration of a watch. */
const MAX_WATCH_MS = 60 * 60_000;

export class ImportFallback {
  private readonly stopping = new Emitter();

  constructor(private readonly options: RefetchOptions) {}

  readonly middleware: Middleware = (context, next) => this.answer(context, () => next(context));

  /** `fromHub` gives the hub's normal response, which takes priority. */
  private answer(context: RequestContext, fromHub: () => Promise<ProxyResponse>): Promise<ProxyResponse> {
    const { request, principal, message } = context;
    if (request.kind !== "resource" || principal.identity !== NODE_IDENTITY) return fromHub();
    // Once the import is empty, only a client that still sends its resourceVersion needs handling.
    const mayHoldVersion = Number(request.params.get("resourceVersion")) === IMPORT_VERSION;
    if ((this.options.imported.size === 0 && !mayHoldVersion) || request.subresource) return fromHub();
    const narrowed = { ...context, request };
    if (request.verb === "create") return fromHub().catch((error) => this.register(narrowed, error));
    const read = message.method === "GET" && kindOf(request) ? parseRead(request, message.headers.accept) : undefined;
    return read && "query" in read ? this.answerRead(narrowed, read, fromHub) : fromHub();
  }

  endWatches(): void {
    this.stopping.emit();
  }

  private async answerRead(
    context: ResourceContext,
    read: Read,
    fromHub: () => Promise<ProxyResponse>,
  ): Promise<ProxyResponse> {
    const version = "version" in read.freshness ? read.freshness.version : 0;
    if (version === IMPORT_VERSION) {
      // The cloud would treat this version as real, and send the cluster's initial empty state or its whole history.
      if (read.freshness.need === "exact") return statusResponse(expired(version));
      if (read.verb === "watch" && read.start === "changes") return this.watch(read, await this.find(context, read));
    }
    try {
      const answer = await fromHub();
      await this.removeOnRefusal(read, statusOf(answer));
      return answer;
    } catch (error) {
      if (error instanceof UpstreamStatusError) await this.removeOnRefusal(read, error.status);
      // A client with a real resourceVersion may have seen newer state than YurtHub wrote, so it gets the error.
      const found = isUnavailable(error) && version <= IMPORT_VERSION ? await this.find(context, read) : undefined;
      const [first] = found?.items ?? [];
      if (!found || (read.verb === "get" && !first)) throw error;
      if (read.verb === "watch") return this.watch(read, found);
      const common = { ...this.origin, representation: "json", listEnvelope: listEnvelopeOf(found.ref.kind) } as const;
      if (read.verb === "get" && first) return { ...common, kind: "object", item: first };
      return { ...common, kind: "list", position: { version: IMPORT_VERSION }, items: found.items };
    }
  }

  private get origin(): Origin {
    return { source: "cache", asOf: this.options.imported.summary?.asOf };
  }

  /** An error response creates no view that would replace the entry, so the entry is removed here. */
  private async removeOnRefusal({ query }: Read, status: number): Promise<void> {
    const { imported, nodeName } = this.options;
    const ref = status >= 400 ? imported.refFor(query) : undefined;
    if (ref && queryPath(queryOf(ref, nodeName)) === queryPath(query)) await removeIfRefused(this.options, ref, status);
  }

  private async find({ principal, transformer }: ResourceContext, read: Read): Promise<Found | undefined> {
    const { imported, nodeName } = this.options;
    const { query } = read;
    const ref = imported.refFor(query);
    if (!ref || query.version !== ref.kind.version || !read.representations.includes("json")) return undefined;
    if ((query.namespace && !ref.kind.namespaced) || (read.verb === "list" && read.continueToken)) return undefined;
    const rest = remainder(queryOf(ref, nodeName), query);
    const isExact = (item: RawObject): boolean => item.namespace === query.namespace && keyMatches(query, item);
    const matcher = read.verb === "get" ? isExact : rest && matcherFor(rest, "json");
    const entry = matcher && (await imported.read(ref));
    if (!matcher || !entry || (entry.kubeletOnly && !isKubelet(principal))) return undefined;
    const items = entry.items
      .filter(matcher)
      .flatMap((item) => (transformer ? (transformer.apply(item, "json") ?? []) : item));
    return imported.has(ref) ? { ref, items } : undefined;
  }

  /** Kubelet runs no pod until it has registered, and it accepts 409 AlreadyExists as success. */
  private register({ request, principal }: ResourceContext, error: unknown): ProxyResponse {
    const { imported, nodeName } = this.options;
    const isRegistration = kindOf(request) === NODES && isKubelet(principal) && isUnavailable(error);
    if (!isRegistration || !imported.refFor(queryForName(NODES, "", nodeName))) throw error;
    return statusResponse(objectFailure(409, NODES, nodeName), this.origin);
  }

  /** The watch is silent while the cloud is unreachable. Then it ends with 410, so that the client lists again. */
  private watch(read: WatchRead, found: Found | undefined): ProxyResponse {
    const { imported, cloud } = this.options;
    const [codec, body] = [codecFor("json"), new PassThrough()];
    if (found && read.start !== "changes") {
      const listEnvelope = listEnvelopeOf(found.ref.kind);
      // The oldest object goes last. A client without bookmarks resumes from the last event, and so skips no change.
      for (const item of found.items.sort((a, b) => b.version - a.version))
        body.write(codec.writeEvent(listEnvelope, "ADDED", item, false));
      if (read.bookmarks) body.write(codec.writeBookmark(listEnvelope, IMPORT_VERSION, read.start === "streamed-list"));
    }
    const end = (last?: Buffer): void => {
      if (body.writable) body.end(last);
    };
    const check = (): void => {
      if (!found || !imported.has(found.ref) || isUp(cloud)) end(codec.writeError(expired(IMPORT_VERSION)));
    };
    const timer = setTimeout(() => end(), Math.min(read.timeoutSeconds * 1000 || MAX_WATCH_MS, MAX_WATCH_MS));
    const subscriptions = [imported.changed.add(check), cloud.linkChanged.add(check), this.stopping.add(() => end())];
    body.once("close", () => {
      clearTimeout(timer);
      for (const unsubscribe of subscriptions) unsubscribe();
    });
    check();
    return { ...this.origin, kind: "stream", status: 200, headers: { "content-type": codec.watchContentType }, body };
  }
}

/** Whether the error means that the hub has no answer, as opposed to a refusal. */
function isUnavailable(error: unknown): boolean {
  return error instanceof LinkError || (error instanceof StatusError && error.status.code === 503);
}
