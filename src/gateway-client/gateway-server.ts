import type { Socket } from "node:net";
import type { Emitter } from "../base/index.js";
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
import { CALLER_HEADER, PATHS, REFUSED, VERSIONS_HEADER } from "../gateway-api/index.js";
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
  counts: { wrongBases: number; plainBytes: number; codedBytes: number };
}

const PROBE = { client: "edgehub", resource: "readyz", verb: "get" };

/**
 * The gateway as one of a link's servers. Every connection proves the node by its certificate, and each request says
 * whether it is the node's or a caller's.
 */
export class GatewayServer extends Server implements Gateway {
  private readonly fallback = new Fallback(this);

  constructor(
    settings: ServerSettings,
    private readonly shared: Shared,
  ) {
    const route = { ...settings.route, checkServerIdentity: checkGatewayName };
    super({ ...settings, route, credentials: () => gatewayCredentials(settings.credentials(), shared.ca) });
  }

  override get healthy(): boolean {
    return super.healthy && !this.fallback.isOnTrial;
  }

  async run(direct: readonly Server[], signal: AbortSignal): Promise<void> {
    const report = (): void => {
      const { verdict } = this.health;
      if (verdict.state === "down") this.shared.failure = { cause: verdict.cause, detail: verdict.detail };
      else if (this.healthy) this.shared.failure = undefined;
      this.shared.changed.emit();
    };
    const unsubscribe = this.changed.add(report);
    await this.fallback.run(direct, signal).finally(unsubscribe);
  }

  override async request(request: CloudRequest, connectionAge: ConnectionAge): Promise<CloudResponse> {
    const { credentialMode, requireReady } = request;
    const outgoing = this.outgoing(request);
    const { method, path, headers } = outgoing;
    const head = encodeURIComponent(JSON.stringify({ credentialMode, method, path, headers, requireReady }));
    const response = await this.pool.send(
      { ...outgoing, credentialMode: "node", method: "POST", path: PATHS.api, headers: { "edgehub-head": head } },
      connectionAge,
    );
    this.check(response);
    return { ...JSON.parse(decodeURIComponent(String(response.headers["edgehub-head"]))), body: response.body };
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
    const probe = { credentialMode: "node", method: "GET", path: PATHS.ready, headers: {}, signal } as const;
    const response = await this.pool.probe(connection, this.outgoing({ ...probe, account: PROBE }));
    if (response.status === 200 && response.headers[VERSIONS_HEADER]) return response;
    response.body.destroy();
    throw linkErrorOf(response);
  }

  /** Throws if the gateway refused the request, and takes it out of use if it says that it cannot serve. */
  private check(response: CloudResponse): void {
    if (response.status === 200) return;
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
