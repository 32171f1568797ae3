/** The routes that carry a hub's requests to the API server. */
import type { Http2Session } from "node:http2";
import { type CloudRequest, type CloudResponse, secondaryLink } from "../cloud/index.js";
import { PATHS } from "../gateway-api/index.js";
import {
  type ApiRequest,
  encodingOfContentType,
  failure,
  groupResource,
  isNodeLease,
  parseRequest,
  parseVersion,
  type ResourceRequest,
} from "../kube/index.js";
import { Answer } from "./answer.js";
import { answerGzippedList, answerList } from "./answer-list.js";
import { answerWatch } from "./answer-watch.js";
import type { GatewayContext, StreamCall } from "./context.js";
import { HubShare, LANE_LIMITS, type LaneTotals } from "./hub-share.js";
import { Impersonation } from "./impersonation.js";
import { ObjectCopies } from "./object-copies.js";
import { type HubRequest, readRequest } from "./read-request.js";
import { serveReadiness } from "./readiness.js";
import { SharedBookmarks } from "./shared-bookmarks.js";
import { upgradeRoute } from "./upgrades.js";
import { statusAnswer, Upstream } from "./upstream.js";

/**
 * A hub gives its watches a time limit, so that the API server authorises them again. The gateway renews them, which
 * costs the link nothing. A watch that ends over `earlyMs` before its time goes back to the hub.
 */
const RENEWAL = { earlyMs: 3_000, minSeconds: 10 };

interface HubConnection {
  number: number;
  share: HubShare;
  bookmarks: SharedBookmarks;
}

export function addApiRoutes(gateway: GatewayContext): void {
  const { cloud, routes, metrics, access, runtime } = gateway;
  const unproven = secondaryLink(access, metrics, {});
  runtime.start("link for new tokens", (signal) => unproven.run(signal));
  const forUpgrades = secondaryLink(access, metrics, {});
  runtime.start("link for upgrades", (signal) => forUpgrades.run(signal));
  const upstream = new Upstream(cloud, unproven, new Impersonation(cloud));
  const api = new ApiRoutes(upstream, new ObjectCopies(gateway.settings["max-delta-memory"]));
  routes.streams.set(`GET ${PATHS.ready}`, (call) => api.serveProbe(call));
  routes.streams.set(`POST ${PATHS.api}`, (call) => api.serveRequest(call));
  routes.streams.set(`GET ${PATHS.bookmarks}`, (call) => api.serveBookmarks(call));
  routes.upgrades.set(
    PATHS.upgrade,
    upgradeRoute(() => (forUpgrades.link.state === "offline" ? cloud : forUpgrades), upstream),
  );
  metrics.gauge(
    "edgehub_gateway_delta_memory_bytes",
    "The memory of the copies that events are coded against.",
    () => api.copies.bytes,
  );
  metrics.counter(
    "edgehub_gateway_delta_evictions_total",
    "Watched views whose copies did not fit in that memory.",
    () => api.copies.evictions,
  );
  metrics.counter(
    "edgehub_gateway_throttled_total",
    "Requests that got 429 as their node had too many open.",
    () => api.totals.throttled,
  );
  metrics.counter(
    "edgehub_gateway_delta_restorations_total",
    "Lists that restored the copies for a watch that had none.",
    () => api.copies.restorations,
  );
  metrics.gauge("edgehub_gateway_unread_answers", "Answers that wait for their hub to read.", () => api.totals.unread);
  metrics.counter(
    "edgehub_gateway_dropped_answers_total",
    "Answers that were cut as their hub left too many unread.",
    () => api.totals.dropped,
  );
}

class ApiRoutes {
  readonly totals: LaneTotals = { throttled: 0, unread: 0, dropped: 0 };
  private readonly shares = new Map<string, HubShare>();
  private readonly connections = new WeakMap<Http2Session, HubConnection>();
  private connectionCount = 0;

  constructor(
    private readonly upstream: Upstream,
    readonly copies: ObjectCopies,
  ) {}

  async serveProbe(call: StreamCall): Promise<void> {
    await this.connectionOf(call).share.lanes.heartbeat.awaitTurn(call.signal);
    return serveReadiness(this.upstream, call);
  }

  serveBookmarks(call: StreamCall): void {
    const { bookmarks } = this.connectionOf(call);
    bookmarks.stream?.close();
    bookmarks.stream = call.stream;
    call.stream.respond({ ":status": 200 });
  }

  async serveRequest(call: StreamCall): Promise<void> {
    const { peer, stream, signal } = call;
    const { share, number, bookmarks } = this.connectionOf(call);
    const asked = await share.whileUnparsed(() => readRequest(share, number, call));
    const { head, exchange } = asked;
    const request = parseRequest(head.method, head.path);
    const isHeartbeat =
      head.mode === "node" &&
      request.kind === "resource" &&
      request.verb !== "watch" &&
      isNodeLease(request, peer.node);
    const lane = share.lanes[isHeartbeat ? "heartbeat" : head.mode];
    const answer = new Answer(stream, exchange, share, lane, asked.keep);
    const outgoing = upstreamRequest(asked, request, signal);
    const send = (path: string): Promise<CloudResponse> => this.upstream.request(peer, { ...outgoing, path });
    const { verb } = outgoing.account;
    const isAdmitted = lane.enter(signal);
    if (isAdmitted && verb !== "watch" && exchange.content !== "opaque") await lane.awaitTurn(signal);
    const response = isAdmitted ? await send(head.path) : throttled();

    const { view } = head;
    const encoding = response.status === 200 ? encodingOfContentType(response.headers["content-type"]) : undefined;
    if (!view || !encoding || request.kind !== "resource" || (verb !== "list" && verb !== "watch")) {
      answer.setHead(response);
      return answer.sendBody(response, exchange.content === "opaque" || (verb === "watch" && response.status === 200));
    }
    const { copies } = this;
    const copy = answer.mayCompress ? copies.open(peer.node, `${asked.identity} ${view.id}`, signal) : undefined;
    const viewCall = { view, encoding, copies, copy };
    if (verb === "list") {
      answer.setHead(response);
      return (response.headers["content-encoding"] ? answerGzippedList : answerList)(answer, response, viewCall);
    }
    // No client sees the headers of a view's watch.
    answer.setHead({ status: 200, headers: { "content-type": response.headers["content-type"] } });
    const from = parseVersion(request.params.get("resourceVersion"));
    const renew = renewer(head.path, request, send, () => Date.now() < peer.expiresAt && !stream.session?.closed);
    const list = (until: AbortSignal): Promise<CloudResponse> =>
      this.upstream.request(peer, {
        ...outgoing,
        path: listPath(head.path, request),
        signal: until,
        account: { ...outgoing.account, verb: "list" },
      });
    return answerWatch(answer, response, { ...viewCall, from, bookmarks, signal, renew, list, node: peer.node });
  }

  private connectionOf({ peer: { node }, stream: { session } }: StreamCall): HubConnection {
    if (!session) throw new Error("the connection has closed");
    const known = this.connections.get(session);
    if (known) return known;
    const share = this.shares.get(node) ?? new HubShare(this.totals);
    const connection = { number: ++this.connectionCount, share, bookmarks: new SharedBookmarks() };
    this.shares.set(node, share);
    this.connections.set(session, connection);
    share.connections++;
    session.once("close", () => {
      if (--share.connections === 0) this.shares.delete(node);
    });
    return connection;
  }
}

function upstreamRequest(
  { head, headers, body, exchange }: HubRequest,
  request: ApiRequest,
  signal: AbortSignal,
): CloudRequest {
  const { mode, method, path, requireReady, view } = head;
  const [resource, verb] = request.kind === "resource" ? [groupResource(request), request.verb] : ["", "other"];
  // The server's own gzip is kept for a list that has no base. The hub then buffers less too.
  const mayGzip =
    exchange.content === "opaque" || (exchange.content === "objects" && verb === "list" && !view?.version);
  const { "accept-encoding": _, ...plain } = headers;
  const account = { client: mode, resource, verb };
  return {
    credentialMode: mode,
    method,
    path,
    headers: mayGzip ? headers : plain,
    body,
    signal,
    requireReady,
    account,
  };
}

function renewer(
  path: string,
  { params }: ResourceRequest,
  send: (path: string) => Promise<CloudResponse>,
  isTrusted: () => boolean,
) {
  const seconds = Number(params.get("timeoutSeconds"));
  let startedAt = performance.now();
  return async (version: number): Promise<CloudResponse | undefined> => {
    const now = performance.now();
    const ranItsTime = seconds >= RENEWAL.minSeconds && now - startedAt >= seconds * 1000 - RENEWAL.earlyMs;
    if (!ranItsTime || version === 0 || !isTrusted()) return undefined;
    startedAt = now;
    const next = new URLSearchParams(params);
    next.set("resourceVersion", String(version));
    const response = await send(`${path.split("?")[0]}?${next}`);
    if (response.status === 200) return response;
    // The hub then asks itself, and gets this refusal.
    response.body.destroy();
    return undefined;
  };
}

function listPath(watchPath: string, { params }: ResourceRequest): string {
  const kept = [...params].filter(([name]) => ["labelSelector", "fieldSelector", "resourceVersion"].includes(name));
  return `${watchPath.split("?")[0]}?${new URLSearchParams(kept)}`;
}

function throttled(): CloudResponse {
  const status = failure(429, `this node has ${LANE_LIMITS.open} requests open at the gateway`);
  return statusAnswer(status, { "retry-after": "1" });
}
