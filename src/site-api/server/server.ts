/** The path of a request to the site API: authenticate, bound, authorize, and then answer here or through a peer. */

import { setMaxListeners } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { FROM_SITE } from "../../cache/index.js";
import { ContainerRuntime } from "../../container-runtime/index.js";
import {
  failure,
  flagOf,
  isDnsLabel,
  isDnsSubdomain,
  JSON_TYPE,
  loadSchema,
  parseRequest,
  queryForName,
  type ResourceRequest,
  StatusError,
  WireError,
} from "../../kube/index.js";
import { everyOf } from "../../node/index.js";
import { refuse } from "../../offline-writes/index.js";
import { bufferedResponse, encode, errorResponse, type ProxyResponse, statusResponse } from "../../proxy/index.js";
import type { Restarted, RestartRequest } from "../contract.js";
import type { Parts } from "../feature.js";
import { Converter } from "../objects/converter.js";
import { kindFor, NODES, PODS } from "../objects/kinds.js";
import { NodeObjects, type OwnPod } from "../objects/node-objects.js";
import { Reads } from "../objects/reads.js";
import { queryOf } from "../objects/selection.js";
import { SiteObjects } from "../objects/site-objects.js";
import type { Node } from "../objects/types.js";
import { auditOf } from "../pods/audit.js";
import { answerLogs } from "../pods/logs.js";
import { Restarts } from "../pods/restart.js";
import { answerStream } from "../pods/streams.js";
import { authenticate, type Caller, ROOT } from "./access.js";
import { discoveryDocument, review, versionDocument } from "./discovery.js";
import { OpenRequests } from "./open-requests.js";
import { Peers } from "./peers.js";
import { denialOf, POD_ACTIONS } from "./rights.js";

/** How soon a stream ends after its certificate has expired, or its CA was replaced. */
const RECHECK_MS = 5_000;
/** What was converted is kept this long after the last request, as a peer's watch asks again every second. */
const IDLE_MS = 15_000;

interface Call {
  caller: Caller;
  message: IncomingMessage;
  signal: AbortSignal;
}

export async function openSiteServer(parts: Parts): Promise<SiteServer> {
  return new SiteServer(parts, new Converter(await loadSchema()));
}

export class SiteServer {
  private readonly open = new OpenRequests();
  private readonly idle = setTimeout(() => this.open.total === 0 && this.own.freeMemory(), IDLE_MS).unref();
  private readonly runtime: ContainerRuntime;
  private readonly own: NodeObjects;
  private readonly peers: Peers;
  private readonly objects: SiteObjects;
  private readonly reads: Reads;
  private readonly restarts: Restarts;

  constructor(
    private readonly parts: Parts,
    converter: Converter,
  ) {
    this.runtime = new ContainerRuntime(parts.hub.settings["cri-endpoint"]);
    this.own = new NodeObjects(parts, converter, this.runtime);
    this.peers = new Peers(parts.hub);
    this.objects = new SiteObjects(parts, this.own, this.peers);
    this.reads = new Reads(this.objects);
    this.restarts = new Restarts(parts, this.own, this.runtime);
  }

  async handle(message: IncomingMessage, response: ServerResponse, onAuthenticated: () => void): Promise<void> {
    const finished = new AbortController();
    const { signal } = finished;
    setMaxListeners(0, signal);
    if (message.socket.destroyed) return;
    response.once("close", () => finished.abort());
    let answer: ProxyResponse;
    try {
      const caller = await authenticate(this.parts, message);
      onAuthenticated();
      signal.throwIfAborted();
      response.shouldKeepAlive &&= this.open.mayKeep(caller, message.socket);
      const leave = this.open.enter(caller);
      const recheck = setInterval(
        () => authenticate(this.parts, message).catch(() => message.socket.destroy()),
        RECHECK_MS,
      );
      signal.addEventListener("abort", () => {
        clearInterval(recheck);
        leave();
        this.idle.refresh();
      });
      answer = await this.answer({ caller, message, signal });
    } catch (error) {
      if (signal.aborted) return;
      const cause = error instanceof WireError ? new StatusError(failure(400, error.message)) : error;
      answer = { ...errorResponse(cause, this.parts.hub.log), ...FROM_SITE };
    }
    await encode(answer, message, response).catch(() => response.destroy());
  }

  /** Root asks through the management port, so that it works even if the site API's port is taken. */
  async restartForRoot({ namespace, name, force }: RestartRequest): Promise<Restarted> {
    const finished = new AbortController();
    try {
      const own = await this.findPod({ caller: ROOT, signal: finished.signal }, namespace, name).then(() =>
        this.ownPod(namespace, name),
      );
      return await this.restarts.restart(own, force, auditOf(this.parts.hub, ROOT, own.pod));
    } finally {
      finished.abort();
    }
  }

  private async answer(call: Call): Promise<ProxyResponse> {
    const { caller, message, signal } = call;
    const request = parseRequest(message.method ?? "", message.url ?? "");
    if (request.kind === "malformed") return refuse(400, request.reason);
    if (request.kind !== "resource") return this.answerPath(call);
    const reviewed = await review(caller, request, message);
    if (reviewed) return jsonResponse(reviewed, 201);
    const denial = denialOf(caller, request);
    // kubectl before 1.31 ignores this refusal, and describes a Service as having no endpoints.
    if (denial && request.resource === "endpoints")
      return {
        ...statusResponse(failure(403, denial), FROM_SITE),
        warnings: ["Endpoints are not served; see `kubectl get endpointslices`"],
      };
    if (denial) refuse(403, denial);
    const kind = kindFor(request);
    if (kind?.version !== request.version) return refuse(404, `the site API serves only version ${kind?.version}`);
    if (request.name && !request.namespace && kind !== NODES) refuse(400, "the path has no namespace");
    if (request.subresource === "log" || POD_ACTIONS.includes(request.subresource))
      return this.answerForPod(call, request);
    return this.reads.answer({ caller, kind, query: queryOf(kind, request), signal }, request, message);
  }

  private async answerPath({ message, signal }: Call): Promise<ProxyResponse> {
    const path = message.method === "GET" ? (message.url?.replace(/\/?(\?.*)?$/, "") ?? "") : "";
    if (/^\/(healthz|livez|readyz)$/.test(path))
      return bufferedResponse(FROM_SITE, 200, { "content-type": "text/plain" }, Buffer.from("ok"));
    if (path !== "/version")
      return jsonResponse(discoveryDocument(path) ?? refuse(404, "the site API has no such path"));
    const reading = await this.own.read(NODES, everyOf(NODES), signal).catch(() => undefined);
    return jsonResponse(versionDocument((reading?.objects[0] as Node | undefined)?.status.nodeInfo?.kubeletVersion));
  }

  private async answerForPod(call: Call, request: ResourceRequest): Promise<ProxyResponse> {
    const { caller, message, signal } = call;
    const { namespace, name, subresource, params, verb } = request;
    if (subresource === "restart" && verb !== "create") refuse(405, "a restart is a POST");
    const { member } = await this.findPod(call, namespace, name);
    if (member) return this.peers.pass(member, caller, message, signal);
    const own = await this.ownPod(namespace, name);
    const audit = auditOf(this.parts.hub, caller, own.pod);
    if (subresource === "log") return answerLogs(own.pod, params, this.runtime, signal);
    if (subresource === "restart")
      return jsonResponse(await this.restarts.restart(own, flagOf(params, "force"), audit));
    return answerStream({ pod: own.pod, request, message, signal, audit }, this.runtime);
  }

  private findPod(
    { caller, signal }: Omit<Call, "message">,
    namespace: string,
    name: string,
  ): ReturnType<SiteObjects["get"]> {
    if (!isDnsLabel(namespace) || !isDnsSubdomain(name)) refuse(400, "that is not a valid namespace and name of a pod");
    return this.objects.get({ caller, kind: PODS, query: queryForName(PODS, namespace, name), signal });
  }

  private async ownPod(namespace: string, name: string): Promise<OwnPod> {
    return (await this.own.pod(namespace, name)) ?? refuse(404, `pod ${name} was just deleted`);
  }
}

function jsonResponse(value: object, status = 200): ProxyResponse {
  return bufferedResponse(FROM_SITE, status, { "content-type": JSON_TYPE }, Buffer.from(`${JSON.stringify(value)}\n`));
}
