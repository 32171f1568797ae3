/**
 * Answers a request that selects Leases of both homes. Their resourceVersions cannot be mixed, so it gets the cloud's
 * Leases without the named ones, and a warning that says so.
 */
import { LRUCache } from "lru-cache";
import { formatFieldTerm, parseRequest, queryPath, type ResourceRequest, StatusError } from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import {
  type Handler,
  type ProxyResponse,
  type RequestContext,
  readOf,
  stackTransformers,
  statusOf,
  type Transformer,
} from "../../proxy/index.js";
import { methodNotAllowed, noSuchPath } from "../api/errors.js";
import { MOVED } from "../open-watches.js";
import { isNamed, partsOf } from "../patterns.js";
import { LEASES } from "../scope.js";

type Context = RequestContext<ResourceRequest>;

/** Forgetting a reader only costs it another list. */
const MAX_READERS = 1_000;
/** Keeps the warning's header short. */
const MAX_LISTED_PATTERNS = 5;

export class MixedRequests {
  /** Those that have listed, or were told to, since the hub started or the homes changed. */
  private readonly upToDate = new LRUCache<string, true>({ max: MAX_READERS });

  homesChanged(): void {
    this.upToDate.clear();
  }

  async answer(context: Context, patterns: string[], next: Handler): Promise<ProxyResponse> {
    const { verb, version, namespace, name, subresource } = context.request;
    if (version !== LEASES.version || subresource || name) throw noSuchPath();
    const isRead = verb === "list" || verb === "watch";
    if (!isRead && !(verb === "deletecollection" && namespace)) throw methodNotAllowed();
    const answer = await (isRead ? this.read(context, patterns, next) : next(withoutNamed(context, patterns)));
    const more = patterns.length > MAX_LISTED_PATTERNS ? " and others" : "";
    const listed = patterns.slice(0, MAX_LISTED_PATTERNS).join(", ") + more;
    const warning = `Edge Hub leaves out the Leases that live at the site (${listed}); ask for those by namespace and name`;
    return statusOf(answer) < 300 ? { ...answer, warnings: [warning] } : answer;
  }

  private async read(context: Context, patterns: string[], next: Handler): Promise<ProxyResponse> {
    const read = readOf(context);
    if (read.verb === "malformed") return refuse(400, read.reason);
    if (read.verb === "unsupported")
      return refuse(
        400,
        "Edge Hub cannot leave the site's Leases out of this answer; ask for JSON or protobuf, with the usual parameters",
      );
    const reader = `${context.principal.identity} ${context.message.socket.remoteAddress} ${queryPath(read.query)}`;
    const wasUpToDate = this.upToDate.has(reader);
    this.upToDate.set(reader, true);
    // Its client may still have the cloud's copy of a Lease that has moved since its last watch.
    if (read.verb === "watch" && read.start === "changes" && !wasUpToDate) throw new StatusError(MOVED);

    const hideNamed: Transformer = { apply: (item) => (isNamed(patterns, item) ? undefined : item) };
    const transformer = stackTransformers([...(context.transformer ? [context.transformer] : []), hideNamed]);
    const answer = await next({ ...context, transformer });
    if (answer.kind === "list" || answer.kind === "watch" || statusOf(answer) >= 300) return answer;
    if (answer.kind === "stream") answer.body.destroy();
    return refuse(503, "Edge Hub could not read the cloud's Leases, and so cannot leave out the site's");
  }
}

/** Narrows a request in one namespace by a field selector. */
function withoutNamed(context: Context, patterns: string[]): Context {
  const { message, request } = context;
  const params = new URLSearchParams(request.params);
  const terms = patterns.map((each) =>
    formatFieldTerm({ field: "metadata.name", equal: false, value: partsOf(each).name }),
  );
  params.set("fieldSelector", [...terms, params.get("fieldSelector") ?? ""].filter(Boolean).join(","));
  message.url = `${message.url?.split("?")[0]}?${params}`;
  return { ...context, request: parseRequest(message.method ?? "", message.url) as ResourceRequest };
}
