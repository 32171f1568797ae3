import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { Client } from "./client.js";
import type { ControlPlane } from "./control-plane.js";
import { Daemon } from "./daemon.js";
import { EDGEHUB, type HubClient } from "./hub.js";
import { writeKubeconfig } from "./kubeconfig.js";
import { type Link, startLink } from "./link.js";
import { freePort } from "./ports.js";
import type { ProgramOptions } from "./program.js";
import { type Site, type SiteOptions, startSite } from "./site.js";
import { until } from "./until.js";

export interface GatewayOptions {
  replicas?: number;
  /** More flags, for all replicas or by a replica's index. */
  args?: string[] | ((index: number) => string[]);
  /** By default the user `GATEWAY_USER`, who may do everything. */
  kubeconfig?: string;
  /** The URL by which it reaches the API server, where `kubeconfig` is not given. */
  serverUrl?: string;
  /** Another build's main file. */
  command?: string;
  /** More names and addresses for its certificate than 127.0.0.1 and localhost. */
  hosts?: string[];
  env?: ProgramOptions["env"];
}

export const GATEWAY_USER = "edgehub-gateway";

/** One process of `edgehub gateway`. `kill`, `stop`, `start` and `restart` keep its ports. */
export class GatewayReplica extends Daemon {
  readonly management: Client;

  constructor(
    args: string[],
    readonly port: number,
    servePort: number,
    { env, command = EDGEHUB }: GatewayOptions,
  ) {
    const management = new Client({ url: `http://127.0.0.1:${servePort}` });
    const flags = [`--port=${port}`, "--bind-address=127.0.0.1", `--serve-port=${servePort}`, ...args];
    const isUp = async () => (await management.request("GET", "/healthz")).status === 200;
    super(process.execPath, [command, "gateway", ...flags], isUp, { env });
    this.management = management;
  }

  /** Its connections stay open, and the kernel still accepts new ones. */
  freeze(): void {
    this.signal("SIGSTOP");
  }

  thaw(): void {
    this.signal("SIGCONT");
  }

  /** The sum of a metric's series that have these labels. */
  async metric(name: string, labels: Record<string, string> = {}): Promise<number> {
    const wanted = Object.entries(labels).map(([label, value]) => `${label}=${JSON.stringify(value)}`);
    return (await this.management.request("GET", "/metrics")).text
      .split("\n")
      .filter((line) => line.split(/[{ ]/)[0] === name && wanted.every((pair) => line.includes(pair)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
  }
}

export interface LabGateway {
  /** The one address of all replicas, on 127.0.0.1. */
  port: number;
  address: string;
  replicas: GatewayReplica[];
  /** If set, new connections go to this replica while it runs. Otherwise those that run take turns. */
  preferred: GatewayReplica | undefined;
  /** These act on every replica. */
  kill(): Promise<void>;
  start(): Promise<void>;
  restart(): Promise<void>;
  freeze(): void;
  thaw(): void;
  metric(name: string, labels?: Record<string, string>): Promise<number>;
  /** Ends it for good. */
  stop(): Promise<void>;
}

/** Runs the built command. Several replicas get a TCP load balancer. */
export async function startGateway(cp: ControlPlane, options: GatewayOptions = {}): Promise<LabGateway> {
  const { args = [], hosts = [] } = options;
  const serving = await cp.ca.issue({ commonName: "edgehub-gateway", hosts: ["127.0.0.1", "localhost", ...hosts] });
  const { cert, key } = await cp.ca.issue({ commonName: GATEWAY_USER, groups: ["system:masters"] });
  const common = [
    `--kubeconfig=${options.kubeconfig ?? writeKubeconfig({ url: options.serverUrl ?? cp.url, ca: cp.ca.cert, cert, key })}`,
    `--tls-cert-file=${serving.certFile}`,
    `--tls-private-key-file=${serving.keyFile}`,
    `--client-ca-file=${cp.ca.certFile}`,
  ];
  const replicas: GatewayReplica[] = [];
  for (let index = 0; index < (options.replicas ?? 1); index++) {
    const flags = [...common, ...(Array.isArray(args) ? args : args(index))];
    replicas.push(new GatewayReplica(flags, await freePort(), await freePort(), options));
  }
  let turn = 0;
  const balancer = createServer({ noDelay: true }, (socket) => {
    const running = replicas.filter((replica) => replica.running);
    join(socket, gateway.preferred?.running ? gateway.preferred : running[turn++ % running.length]);
  });
  const port = replicas.length > 1 ? await freePort() : replicas[0].port;
  if (replicas.length > 1) await once(balancer.listen(port, "127.0.0.1"), "listening");
  const all = async (act: (replica: GatewayReplica) => unknown) => void (await Promise.all(replicas.map(act)));
  const gateway: LabGateway = {
    port,
    address: `127.0.0.1:${port}`,
    replicas,
    preferred: undefined,
    kill: () => all((replica) => replica.kill()),
    start: () => all((replica) => replica.start()),
    restart: () => all((replica) => replica.restart()),
    freeze: () => void all((replica) => replica.freeze()),
    thaw: () => void all((replica) => replica.thaw()),
    async metric(name, labels) {
      const running = replicas.filter((replica) => replica.running);
      return (await Promise.all(running.map((replica) => replica.metric(name, labels)))).reduce((a, b) => a + b, 0);
    },
    async stop() {
      balancer.close();
      await gateway.kill();
    },
  };
  await gateway.start();
  return gateway;
}

function join(socket: Socket, replica: GatewayReplica | undefined): void {
  socket.on("error", () => {});
  if (!replica) return void socket.resetAndDestroy();
  const upstream = connect({ host: "127.0.0.1", port: replica.port, noDelay: true }).on("error", () => {});
  upstream.once("close", () => socket.destroySoon());
  socket.once("close", () => upstream.destroySoon());
  socket.pipe(upstream).pipe(socket);
}

export async function waitForGateway(
  hub: HubClient,
  state: "in-use" | "direct" | "offline",
  timeoutMs?: number,
): Promise<void> {
  await until(async () => (await hub.status()).gateway.state === state, `the hub's gateway to be ${state}`, timeoutMs);
}

export interface GatewaySite extends Site {
  /** The line to the gateway. `link` is then only the direct line to the API server. */
  gatewayLink: Link;
}

/** A site whose hub uses the gateway over a line of its own, so that each way can be counted and cut alone. */
export async function startGatewaySite(
  cp: ControlPlane,
  gateway: LabGateway,
  options: SiteOptions = {},
): Promise<GatewaySite> {
  const gatewayLink = await startLink(gateway.port);
  const args = [`--gateway-addr=127.0.0.1:${gatewayLink.port}`, ...(options.args ?? [])];
  const site = await startSite(cp, { ...options, args });
  await waitForGateway(site.hub, "in-use");
  return {
    ...site,
    gatewayLink,
    async goOffline() {
      await Promise.all([site.link.cut(), gatewayLink.cut()]);
      await site.hub.waitForLink("offline");
    },
    async goOnline() {
      await Promise.all([site.link.restore(), gatewayLink.restore()]);
      await waitForGateway(site.hub, "in-use");
    },
    async stop() {
      await site.stop();
      await gatewayLink.stop();
    },
  };
}
