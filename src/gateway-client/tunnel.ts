/** Keeps a connection to the gateway over which the API server reaches this node's kubelet. */
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { performServerHandshake, type ServerHttp2Stream } from "node:http2";
import type { Socket } from "node:net";
import { finished } from "node:stream/promises";
import {
  Backoff,
  Cancellation,
  codeOf,
  formatHostPort,
  type HostPort,
  messageOf,
  sleep,
  sleepUntil,
  withinTime,
} from "../base/index.js";
import { ATTEMPT_MS, dialSite, type GatewayRoutes } from "../cloud/index.js";
import {
  DETAIL_HEADER,
  finishWrites,
  joinStreams,
  TUNNEL,
  TUNNEL_SESSION,
  TunnelConnection,
} from "../gateway-api/index.js";
import type { Hub } from "../proxy/index.js";
import type { GatewayApi } from "./feature.js";
import { linkErrorOf } from "./refusals.js";
import { NodeMark } from "./tunnel-annotation.js";
import { holdPings } from "./tunnel-pings.js";

/** The pause between tries. Each costs a TLS handshake of about 4 kB. */
const RETRY_MS = { first: 1_000, max: 300_000 };
/** A connection that lasted this long, or carried a tunnel, was no failure. */
const STABLE_MS = 10_000;
/** One or two tries fail whenever a replica restarts. */
const FAILURES_TO_REPORT = 4;
/** The gateway checks more often. This finds a connection that a router has forgotten, where TCP does not. */
const CHECK_MS = 120_000;
/** Kubelet is on this machine. */
const DIAL_MS = 5_000;
const UNAVAILABLE = "tunnel-unavailable";
const ACCOUNT = { client: "edgehub", resource: "tunnel", verb: "get" };

export class KubeletTunnel {
  readonly mark: NodeMark;
  private connection: TunnelConnection | undefined;
  private isUnwanted = false;

  /** With no `kubelet`, the hub offers no tunnels. */
  constructor(
    private readonly hub: Hub,
    private readonly gateway: GatewayApi,
    private readonly kubelet: HostPort | undefined,
  ) {
    this.mark = new NodeMark(hub);
    if (!kubelet) this.mark.want(false);
    hub.metrics.gauge("edgehub_tunnel_connected", "Whether the API server can reach kubelet through the gateway.", () =>
      Number(this.status().state === "connected"),
    );
    hub.metrics.gauge("edgehub_tunnels_open", "Open tunnels to kubelet.", () => this.status().open);
  }

  status(): { state: "off" | "connected" | "disconnected"; open: number } {
    const state = this.connection ? "connected" : this.isUnwanted || !this.kubelet ? "off" : "disconnected";
    return { state, open: this.connection?.tunnels ?? 0 };
  }

  async run(signal: AbortSignal): Promise<void> {
    const { hub, gateway, kubelet } = this;
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    let failures = 0;
    while (kubelet && !signal.aborted) {
      const routes = gateway.current();
      if (!routes) {
        // The link or the gateway has a problem of its own.
        hub.problems.clear(UNAVAILABLE);
        failures = 0;
        backoff.reset();
        await gateway.changed.next(signal);
        continue;
      }
      try {
        await this.connectOnce(routes, kubelet, signal);
        failures = 0;
        backoff.reset();
      } catch (error) {
        if (++failures >= FAILURES_TO_REPORT && !signal.aborted) {
          hub.problems.report({
            code: UNAVAILABLE,
            message: `kubectl logs and exec cannot reach this node: ${messageOf(error)}`,
            hint: "check the gateway's log, that all its replicas have --egress-peer-key-file, and that no other machine has this node's name",
          });
        }
      }
      const retryAt = performance.now() + backoff.nextMs();
      while (!signal.aborted && gateway.current() === routes && performance.now() < retryAt)
        await sleepUntil(retryAt - performance.now(), [gateway.changed], signal);
    }
  }

  /** Resolves when a connection has done its work and ended. */
  private async connectOnce(routes: GatewayRoutes, kubelet: HostPort, signal: AbortSignal): Promise<void> {
    const answer = await routes.openStream({ method: "GET", path: TUNNEL.path, headers: {}, signal, account: ACCOUNT });
    const ended = finished(answer.body.resume()).catch(() => {});
    if (answer.status !== 200) throw linkErrorOf(answer);
    this.isUnwanted = answer.headers[TUNNEL.wantedHeader] !== "true";
    if (this.isUnwanted) {
      this.hub.problems.clear(UNAVAILABLE);
      return ended;
    }
    const socket = await withinTime(ATTEMPT_MS, signal, async (limit) => upgrade(await routes.openConnection(), limit));
    const session = performServerHandshake(socket, TUNNEL_SESSION);
    const connection = new TunnelConnection(session, socket, CHECK_MS);
    session.on("stream", (stream) => void serveTunnel(connection, stream, kubelet));
    let wasUsed = false;
    session.once("stream", () => {
      wasUsed = true;
    });
    const close = (): void => connection.close();
    signal.addEventListener("abort", close);
    const closed = new Promise((resolve) => connection.closed.addEventListener("abort", resolve));
    this.connection = connection;
    this.mark.want(true);
    await sleep(STABLE_MS, connection.closed);
    const wasStable = !connection.closed.aborted;
    if (wasStable) this.hub.problems.clear(UNAVAILABLE);
    await closed;
    signal.removeEventListener("abort", close);
    this.connection = undefined;
    if (!wasStable && !wasUsed) throw new Error("the connection for tunnels was closed soon after it opened");
  }
}

async function upgrade(socket: Socket, signal: AbortSignal): Promise<Socket> {
  const headers = { connection: "Upgrade", upgrade: TUNNEL.protocol };
  const asking = request({ createConnection: () => socket, host: "gateway", path: TUNNEL.path, headers });
  asking.on("error", () => {});
  asking.on("response", ({ statusCode = 0, headers }: IncomingMessage) => {
    asking.emit("error", linkErrorOf({ status: statusCode, headers }));
  });
  try {
    const [, , head] = await once(asking.end(), "upgrade", { signal });
    socket.unshift(head);
    await finishWrites(socket);
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** Nothing in the request is read, so the cloud cannot choose where a tunnel leads. */
async function serveTunnel(connection: TunnelConnection, stream: ServerHttp2Stream, kubelet: HostPort): Promise<void> {
  const tunnel = connection.tunnelOf(stream);
  const gone = new Cancellation();
  stream.once("close", () => gone.abort());
  const isOpen = (): boolean => !stream.closed && !stream.destroyed;
  try {
    const socket = await withinTime(DIAL_MS, gone, (signal) => dialSite(kubelet, signal));
    if (isOpen()) stream.respond({ ":status": 200 });
    holdPings(tunnel, socket);
    joinStreams(tunnel, socket);
  } catch (error) {
    const detail = `its hub cannot reach kubelet at ${formatHostPort(kubelet)} (${codeOf(error) ?? messageOf(error)}); start kubelet, or correct the hub's --kubelet-addr`;
    if (isOpen()) stream.respond({ ":status": 502, [DETAIL_HEADER]: encodeURIComponent(detail) }, { endStream: true });
  }
}
