import type { Socket } from "node:net";
import type { Readable } from "node:stream";
import type { Emitter } from "../base/index.js";
import { readAll } from "../cache/index.js";
import {
  type CloudRequest,
  type CloudResponse,
  type Connection,
  type ConnectionAge,
  type CredentialMode,
  type Credentials,
  checkGatewayName,
  type Gateway,
  type GatewayRequest,
  type LinkFailure,
  Server,
  type ServerSettings,
  type UpgradeRoute,
} from "../cloud/index.js";
import { CALLER_HEADER, contentOf, MAX_WHOLE_BYTES, PATHS, REFUSED, VERSIONS_HEADER } from "../gateway-api/index.js";
import { type Counts, Exchanges } from "./exchanges.js";
import { Fallback } from "./fallback.js";
import { linkErrorOf } from "./refusals.js";

/** What the hub's links to one gateway have in common. */
export interface Shared {
  url: URL;
  /** From `--gateway-ca-file`. */
  ca: string | undefined;
  /** Emits when a link has begun or ceased to use the gateway. */
  changed: Emitter;
  /** Why the gateway last failed, unless it has worked since. */
  failure: { cause: LinkFailure; detail: string } | undefined;
  /** How many links send their requests to an API server instead. */
  directLinks?: number;
  counts: Counts;
}

/** A request to one of the gateway's own routes. */
function own(path: string, resource: string): CloudRequest {
  return {
    credentialMode: "node",
    method: "GET",
    path,
    headers: {},
    account: { client: "edgehub", resource, verb: "get" },
  };
}

/**
 * The gateway as one of a link's servers. Every connection proves the node by its certificate, and each request says
 * whether it is the node's or a caller's.
 */
export class GatewayServer extends Server implements Gateway {
  private readonly exchanges: Exchanges;

  constructor(
    settings: ServerSettings,
    private readonly shared: Shared,
  ) {
    const route = { ...settings.route, checkServerIdentity: checkGatewayName };
    super({ ...settings, route, credentials: () => gatewayCredentials(settings.credentials(), shared.ca) });
    this.exchanges = new Exchanges(shared.counts);
  }

  async run(direct: readonly Server[], signal: AbortSignal): Promise<void> {
    let goesDirect = 0;
    const noteDirect = (now: boolean): void => {
      this.shared.directLinks = (this.shared.directLinks ?? 0) + Number(now) - goesDirect;
      goesDirect = Number(now);
      this.shared.changed.emit();
    };
    const report = (): void => {
      const { verdict } = this.health;
      if (verdict.state === "down") this.shared.failure = { cause: verdict.cause, detail: verdict.detail };
      else if (this.healthy) this.shared.failure = undefined;
      noteDirect(direct.some((server) => server.healthy));
    };
    const subscriptions = [this, ...direct].map((server) => server.changed.add(report));
    await new Fallback(this, direct).run(signal).finally(() => {
      for (const unsubscribe of subscriptions) unsubscribe();
      noteDirect(false);
    });
  }

  override async request(request: CloudRequest, connectionAge: ConnectionAge): Promise<CloudResponse> {
    // This replaces the stream, so that the request can still go direct if the gateway turns out to be gone.
    if (isShortStream(request))
      Object.assign(request, { body: await readAll(request.body.iterator({ destroyOnReturn: false })) });
    return this.exchanges.request(request, this.outgoing(request), {
      send: async (outgoing) => this.checked(await this.pool.send(outgoing, connectionAge)),
      openBookmarks: async (connection, signal) =>
        connection.send({ ...this.outgoing({ ...own(PATHS.bookmarks, "bookmarks"), signal }), endless: true }),
    });
  }

  override upgradeRoute(credentialMode: CredentialMode): UpgradeRoute {
    const { agent } = super.upgradeRoute("node");
    return { target: new URL(PATHS.upgrade, this.url), agent, headers: { [CALLER_HEADER]: credentialMode } };
  }

  openStream(request: GatewayRequest): Promise<CloudResponse> {
    return this.pool.send({ ...this.outgoing({ ...request, credentialMode: "node" }), endless: true }, "any");
  }

  openConnection(): Promise<Socket> {
    return this.pool.openForUpgrade("node");
  }

  protected override async probe(connection: Connection, signal: AbortSignal): Promise<CloudResponse> {
    const response = await this.pool.probe(connection, this.outgoing({ ...own(PATHS.ready, "readyz"), signal }));
    if (response.status === 200 && response.headers[VERSIONS_HEADER]) return response;
    response.body.destroy();
    throw linkErrorOf(response);
  }

  /** Throws if the gateway refused the request, and takes it out of use if it says that it cannot serve. */
  private checked(response: CloudResponse): CloudResponse {
    if (response.status === 200 || response.status === REFUSED.unknownBase) return response;
    response.body.destroy();
    const error = linkErrorOf(response);
    if (response.status === REFUSED.unavailable && this.healthy) this.health.declareDown(error);
    else this.health.onFailure(error);
    throw error;
  }
}

/** A node's token is never sent to the gateway, which knows nodes only by their certificates. */
function gatewayCredentials({ token: _, ...node }: Credentials, ca: string | undefined): Credentials {
  const missingReason = node.missingReason ?? (node.cert ? undefined : "the node has no client certificate");
  return { ...node, ...(ca && { ca, insecureSkipTlsVerify: false }), missingReason };
}

/** Whether the body is an object that can be sent as one delta. */
function isShortStream(request: CloudRequest): request is CloudRequest & { body: Readable } {
  const { method, path, headers, body } = request;
  if (!body || Buffer.isBuffer(body) || !(Number(headers["content-length"]) <= MAX_WHOLE_BYTES)) return false;
  return contentOf(method, path) !== "opaque";
}
