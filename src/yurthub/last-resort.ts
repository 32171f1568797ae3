/** Answers the node from the import, where the hub has no answer of its own. */

import { PassThrough } from "node:stream";
import { Emitter } from "../base/index.js";
import { type Cache, expired, isKubelet, NODE_IDENTITY, type Origin, UpstreamStatusError } from "../cache/index.js";
import { type Cloud, LinkError } from "../cloud/index.js";
import {
  codecFor,
  matcherFor,
  objectFailure,
  parseRead,
  placeFits,
  queryForName,
  queryPath,
  type RawObject,
  type Read,
  type ResourceRequest,
  remainder,
  StatusError,
  type WatchRead,
} from "../kube/index.js";
import { type Middleware, type ProxyResponse, type RequestContext, statusAnswer, statusOf } from "../proxy/index.js";
import { IMPORT_VERSION, type Imported, shellOf } from "./imported.js";
import { kindOf, NODES, queryOf, type Slot } from "./kinds.js";
import { isUp, retireIfRefused } from "./replacement.js";

export interface LastResortOptions {
  nodeName: string;
  imported: Imported;
  cloud: Pick<Cloud, "link" | "linkChanged">;
  cache: Pick<Cache, "confirmRefusal">;
}

type Asked = RequestContext<ResourceRequest>;
type Found = { slot: Slot; items: RawObject[] };

/** For a watch that names no timeout, and the longest for one that does. */
const WATCH_MS = 60 * 60_000;

export class LastResort {
  private readonly stopping = new Emitter();

  constructor(private readonly options: LastResortOptions) {}

  readonly middleware: Middleware = (context, next) => this.answer(context, () => next(context));

  /** `own` is the hub's own answer, which always comes first. */
  private answer(context: RequestContext, own: () => Promise<ProxyResponse>): Promise<ProxyResponse> {
    const { request, principal, message } = context;
    if (request.kind !== "resource" || principal.identity !== NODE_IDENTITY) return own();
    // Once the import is gone, only a client that still holds its version is of concern.
    const mayHoldVersion = Number(request.params.get("resourceVersion")) === IMPORT_VERSION;
    if ((this.options.imported.size === 0 && !mayHoldVersion) || request.subresource) return own();
    const asked = { ...context, request };
    if (request.verb === "create") return own().catch((error) => this.register(asked, error));
    const read = message.method === "GET" && kindOf(request) ? parseRead(request, message.headers.accept) : undefined;
    return read && "query" in read ? this.answerRead(asked, read, own) : own();
  }

  endWatches(): void {
    this.stopping.emit();
  }

  private async answerRead(asked: Asked, read: Read, own: () => Promise<ProxyResponse>): Promise<ProxyResponse> {
    const version = "version" in read.freshness ? read.freshness.version : 0;
    if (version === IMPORT_VERSION) {
      // The cloud would take it at its word, and give the cluster's first, empty state or all its history.
      if (read.freshness.need === "exact") return statusAnswer(expired(version));
      if (read.verb === "watch" && read.start === "changes") return this.watch(read, await this.find(asked, read));
    }
    try {
      const answer = await own();
      await this.noteStatus(read, statusOf(answer));
      return answer;
    } catch (error) {
      if (error instanceof UpstreamStatusError) await this.noteStatus(read, error.status);
      // A client that names a true version may have seen more than YurtHub wrote, and is better off with what it has.
      const found = isUnknown(error) && version <= IMPORT_VERSION ? await this.find(asked, read) : undefined;
      const [first] = found?.items ?? [];
      if (!found || (read.verb === "get" && !first)) throw error;
      if (read.verb === "watch") return this.watch(read, found);
      const common = { ...this.origin, representation: "json", listEnvelope: shellOf(found.slot.kind) } as const;
      if (read.verb === "get" && first) return { ...common, kind: "object", item: first };
      return { ...common, kind: "list", position: { version: IMPORT_VERSION }, items: found.items };
    }
  }

  private get origin(): Origin {
    return { source: "cache", asOf: this.options.imported.summary?.asOf };
  }

  /** A refusal leaves no view behind that would retire the entry. */
  private async noteStatus({ query }: Read, status: number): Promise<void> {
    const { imported, nodeName } = this.options;
    const slot = status >= 400 ? imported.slotFor(query) : undefined;
    if (slot && queryPath(queryOf(slot, nodeName)) === queryPath(query))
      await retireIfRefused(this.options, slot, status);
  }

  private async find({ principal, transformer }: Asked, read: Read): Promise<Found | undefined> {
    const { imported, nodeName } = this.options;
    const { query } = read;
    const slot = imported.slotFor(query);
    if (!slot || query.version !== slot.kind.version || !read.representations.includes("json")) return undefined;
    if ((query.namespace && !slot.kind.namespaced) || (read.verb === "list" && read.continueToken)) return undefined;
    const rest = remainder(queryOf(slot, nodeName), query);
    const isExact = (item: RawObject): boolean => item.namespace === query.namespace && placeFits(query, item);
    const matcher = read.verb === "get" ? isExact : rest && matcherFor(rest, "json");
    const entry = matcher && (await imported.read(slot));
    if (!matcher || !entry || (entry.kubeletOnly && !isKubelet(principal))) return undefined;
    const items = entry.items
      .filter(matcher)
      .flatMap((item) => (transformer ? (transformer.apply(item, "json") ?? []) : item));
    return imported.holds(slot) ? { slot, items } : undefined;
  }

  /** Kubelet runs no pod until it has registered, and takes "already exists" for that. */
  private register({ request, principal }: Asked, error: unknown): ProxyResponse {
    const { imported, nodeName } = this.options;
    const isRegistration = kindOf(request) === NODES && isKubelet(principal) && isUnknown(error);
    if (!isRegistration || !imported.slotFor(queryForName(NODES, "", nodeName))) throw error;
    return statusAnswer(objectFailure(409, NODES, nodeName), this.origin);
  }

  /** Silent while there is no cloud. Then it ends with 410, so that the client lists again. */
  private watch(read: WatchRead, found: Found | undefined): ProxyResponse {
    const { imported, cloud } = this.options;
    const [codec, body] = [codecFor("json"), new PassThrough()];
    if (found && read.start !== "changes") {
      const listEnvelope = shellOf(found.slot.kind);
      // A client without bookmarks resumes from the last of these, and from the oldest it skips no change.
      for (const item of found.items.sort((a, b) => b.version - a.version))
        body.write(codec.writeEvent(listEnvelope, "ADDED", item, false));
      if (read.bookmarks) body.write(codec.writeBookmark(listEnvelope, IMPORT_VERSION, read.start === "streamed-list"));
    }
    const end = (last?: Buffer): void => {
      if (body.writable) body.end(last);
    };
    const check = (): void => {
      if (!found || !imported.holds(found.slot) || isUp(cloud)) end(codec.writeError(expired(IMPORT_VERSION)));
    };
    const timer = setTimeout(() => end(), Math.min(read.timeoutSeconds * 1000 || WATCH_MS, WATCH_MS));
    const subscriptions = [imported.changed.add(check), cloud.linkChanged.add(check), this.stopping.add(() => end())];
    body.once("close", () => {
      clearTimeout(timer);
      for (const unsubscribe of subscriptions) unsubscribe();
    });
    check();
    return { ...this.origin, kind: "stream", status: 200, headers: { "content-type": codec.watchContentType }, body };
  }
}

function isUnknown(error: unknown): boolean {
  return error instanceof LinkError || (error instanceof StatusError && error.status.code === 503);
}
