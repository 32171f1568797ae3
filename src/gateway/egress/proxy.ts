import type { IncomingMessage } from "node:http";
import { isIP } from "node:net";
import type { Duplex } from "node:stream";
import { isDeepStrictEqual } from "node:util";
import { codeOf, formatHostPort, type HostPort, messageOf, quoted, sleepUntil, withinTime } from "../../base/index.js";
import { dialSite } from "../../cloud/index.js";
import type { GatewayContext } from "../context.js";
import { findTunnel, type Opened, type Replicas } from "./find-tunnel.js";
import { askDns } from "./lookup.js";
import type { NodeIndex, NodeSummary } from "./nodes.js";
import { EgressRefusal } from "./refusal.js";
import { needsDns, parseTarget, type Route, routeOf } from "./route.js";

/** The API server's own limit for a dial. */
const DIAL_MS = 30_000;
/** A gateway that has just started has read the Nodes within this time. */
const SYNC_MS = 5_000;
/** Tunnels and direct connections each have this bound, so that tunnels never leave webhooks without room. */
const MAX_OPEN = 4_096;

/** Opens what the API server asks for: a tunnel to a node's kubelet, or a plain connection to anything else. */
export class EgressProxy {
  private readonly open = { tunnel: 0, direct: 0 };
  private readonly requests = new Map<string, number>();
  private readonly bytes = new Map<string, number>();

  constructor(
    private readonly gateway: GatewayContext,
    private readonly nodes: NodeIndex,
    private readonly replicas: Replicas,
  ) {
    const { metrics } = gateway;
    metrics.counter(
      "edgehub_gateway_egress_requests_total",
      "The API server's CONNECT requests.",
      () =>
        [...this.requests].map(([key, total]) => {
          const [route = "", result = ""] = key.split(" ");
          return [{ route, result }, total];
        }),
      ["route", "result"],
    );
    metrics.gauge(
      "edgehub_gateway_egress_connections",
      "The API server's connections through this replica.",
      () => Object.entries(this.open).map(([route, open]) => [{ route }, open]),
      ["route"],
    );
    metrics.counter(
      "edgehub_gateway_egress_bytes_total",
      "Bytes both ways on those connections, counted when they close.",
      () => [...this.bytes].map(([route, total]) => [{ route }, total]),
      ["route"],
    );
    metrics.gauge(
      "edgehub_gateway_egress_nodes",
      "Nodes, by how their kubelet is reached.",
      () => {
        const all = nodes.all();
        const tunnelled = all.filter(({ usesTunnel }) => usesTunnel).length;
        return [
          [{ route: "tunnel" }, tunnelled],
          [{ route: "direct" }, all.length - tunnelled],
        ];
      },
      ["route"],
    );
  }

  async connect(message: IncomingMessage, gone: AbortSignal): Promise<Duplex> {
    let kind = "none";
    try {
      const route = await this.route(message, gone);
      kind = route.kind;
      this.admit(message, route.kind, gone);
      const opened =
        route.kind === "tunnel"
          ? await findTunnel(this.replicas, route.node, this.nodes.get(route.node)?.unknownSince, gone)
          : await this.dial(route.address, gone);
      add(this.requests, `${opened.route} ok`, 1);
      return opened.stream;
    } catch (error) {
      const result = error instanceof EgressRefusal ? error.result : "failed";
      add(this.requests, `${kind} ${result}`, 1);
      this.gateway.runtime.log.debug({ target: message.url, cause: messageOf(error) }, "a CONNECT failed");
      throw error;
    }
  }

  private async route({ url = "", socket }: IncomingMessage, gone: AbortSignal): Promise<Route> {
    const { nodes } = this;
    const target = parseTarget(url);
    if (!target) throw new EgressRefusal("forbidden", `${quoted(url)} is not a host and a port`);
    // Webhooks work even while the Nodes cannot be read.
    if (isIP(target.host)) return { kind: "direct", address: target };
    for (const end = performance.now() + SYNC_MS; !nodes.isSynced; ) {
      if (performance.now() > end || gone.aborted)
        throw new EgressRefusal("failed", "the gateway has not read the Nodes yet; see its log");
      await sleepUntil(end - performance.now(), [nodes.changed], gone);
    }
    const claimants = (): NodeSummary[] => nodes.claimants(target.host);
    const dns = needsDns(target.host, claimants()) ? await askDns(target.host, gone) : undefined;
    const route = routeOf(target, claimants(), dns ?? "unknown");
    gone.throwIfAborted();
    if (route instanceof EgressRefusal) throw route;
    // The API server keeps a connection for later requests to the same name, so it must end when the name moves.
    const endIfMoved = (): void => {
      if (!isDeepStrictEqual(routeOf(target, claimants(), dns ?? "exists"), route)) socket.destroy();
    };
    gone.addEventListener("abort", nodes.changed.add(endIfMoved));
    return route;
  }

  private admit({ socket }: IncomingMessage, kind: Route["kind"], gone: AbortSignal): void {
    gone.throwIfAborted();
    if (this.open[kind] >= MAX_OPEN)
      throw new EgressRefusal("limit", `the gateway has ${MAX_OPEN} such connections open`);
    this.open[kind]++;
    gone.addEventListener("abort", () => {
      this.open[kind]--;
      add(this.bytes, kind, socket.bytesRead + socket.bytesWritten);
    });
  }

  private async dial(address: HostPort, gone: AbortSignal): Promise<Opened> {
    try {
      return { route: "direct", stream: await withinTime(DIAL_MS, gone, (signal) => dialSite(address, signal)) };
    } catch (error) {
      const isBehindNat = this.nodes
        .all()
        .some(({ usesTunnel, ip, kubeletPort }) => usesTunnel && ip === address.host && kubeletPort === address.port);
      const cause = codeOf(error) === "ABORT_ERR" ? "no answer" : (codeOf(error) ?? messageOf(error));
      const hint = isBehindNat
        ? "; for a tunnel, put Hostname first in the API server's --kubelet-preferred-address-types"
        : "";
      throw new EgressRefusal("failed", `the gateway cannot connect to ${formatHostPort(address)} (${cause})${hint}`);
    }
  }
}

function add(totals: Map<string, number>, key: string, amount: number): void {
  totals.set(key, (totals.get(key) ?? 0) + amount);
}
