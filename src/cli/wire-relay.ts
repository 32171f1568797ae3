import type { Socket } from "node:net";
import { InputError } from "../base/errors.js";
import type { Log } from "../base/log.js";
import { Problems } from "../base/problems.js";
import { NODE_IDENTITY } from "../cache/asker.js";
import { CloudClient } from "../cloud/cloud.js";
import { readTextFile } from "../cloud/text-file.js";
import type { Leader, Pool } from "../coordinator/contract.js";
import { COLLECTOR, parseRelayAddress } from "../coordinator/relay/address.js";
import { markLease } from "../coordinator/relay/delegation.js";
import type { Metrics } from "../proxy/metrics.js";
import { isLeaseWrite } from "../proxy/writes/node.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { relayFlags } from "./hub-flags.js";
import type { Runtime } from "./runtime.js";
import { USER_AGENT } from "./version.js";
import type { PodPort } from "./wire-certificates.js";
import type { Access } from "./wire-cloud.js";

type RelaySettings = Settings<typeof coreFlags & typeof relayFlags>;

interface RelayParts {
  runtime: Runtime;
  metrics: Metrics;
  access: Access;
  ownLink: CloudClient;
  pool: Pool | undefined;
}

export type DialCollector = (signal: AbortSignal) => Promise<Socket>;

export interface WiredRelay {
  /** The node's own link, or the way through the leader while that is down. */
  cloud: Hub["cloud"];
  /** The way to the collector while this node is relayed. */
  wayToCollector(): { through: string; dial: DialCollector } | undefined;
  /** Once the rest of the hub exists. Resolves to the address that peers should use; empty if there is none. */
  join(hub: Hub, podPort: PodPort, dialCollector: DialCollector | undefined): Promise<string>;
}

/** The way through the leader reports its own state, in one line and one problem. */
const SILENT: Log = { debug() {}, info() {}, warn() {}, error() {} };

export async function wireRelay(parts: RelayParts, settings: RelaySettings): Promise<WiredRelay> {
  const { pool, ownLink } = parts;
  if (!pool && settings["relay-address"]) {
    throw new InputError("--relay-address has no use outside a pool", "add --enable-coordinator, or leave it out");
  }
  const { cloud, wayToCollector } = pool
    ? await relayed(parts, pool)
    : { cloud: ownLink, wayToCollector: () => undefined };
  return {
    cloud,
    wayToCollector,
    async join(hub, podPort, dialCollector) {
      // Outside a pool too: a Lease may still carry the mark from before.
      hub.hooks.push({
        matches: (request, asker) => asker.identity === NODE_IDENTITY && isLeaseWrite(request, hub.nodeName),
        rewrite: (_, contentType, body) => markLease(body, contentType, cloud.link.state === "relayed"),
      });
      if (pool && settings["relay-address"]) await serveRelay(parts, pool, hub, { podPort, dialCollector }, settings);
      return settings["relay-address"];
    },
  };
}

async function relayed(
  { runtime, metrics, access, ownLink }: RelayParts,
  pool: Pool,
): Promise<Omit<WiredRelay, "join">> {
  const { RelayedCloud } = await import("../coordinator/relay/relayed-cloud.js");
  const { dialThrough } = await import("../coordinator/relay/dial-leader.js");
  const linkThrough = (leader: Leader): CloudClient =>
    new CloudClient({
      ...access,
      balance: "priority",
      dial: dialThrough(leader, access.credentials),
      // The leader goes through its own proxy, if it has one.
      proxyUrl: undefined,
      env: {},
      userAgent: USER_AGENT,
      log: SILENT,
      problems: new Problems(SILENT),
      onTraffic: (account, direction, bytes) => metrics.countTraffic(account, direction, bytes),
    });
  const cloud = new RelayedCloud({ ownLink, pool, linkThrough, problems: runtime.problems, log: runtime.log });
  runtime.start("relayed link", (signal) => cloud.run(signal));
  metrics.gauge("edgehub_link_relayed", "Whether the cloud is reached through the pool's leader.", () =>
    Number(cloud.link.state === "relayed"),
  );
  return {
    cloud: Object.assign(cloud, { servers: () => ownLink.servers() }),
    wayToCollector() {
      const { carrier } = cloud;
      if (!carrier) return undefined;
      const dial = dialThrough(carrier, access.credentials);
      return { through: carrier.node, dial: (signal) => dial(COLLECTOR, signal) };
    },
  };
}

async function serveRelay(
  { runtime, metrics, access, ownLink }: RelayParts,
  pool: Pool,
  hub: Hub,
  { podPort, dialCollector }: { podPort: PodPort; dialCollector: DialCollector | undefined },
  settings: RelaySettings,
): Promise<void> {
  const { RelayServer } = await import("../coordinator/relay/relay-server.js");
  const address = parseRelayAddress(settings["relay-address"]);
  if (!address) return;
  const caFile = settings["relay-client-ca-file"];
  const ca =
    caFile && (await readTextFile(caFile, "relay's client CA", "give --relay-client-ca-file a readable PEM file"));
  const tls = () => ({ ...podPort.certificate(), ca: ca || access.credentials.current().ca });
  const relay = new RelayServer({ address, pool, ownLink, dialCollector, tls, problems: runtime.problems });
  runtime.start("relay", (signal) => relay.run(signal));
  hub.status.set("relay", () => ({ address: settings["relay-address"], peers: relay.peers }));
  metrics.gauge("edgehub_relay_peers", "Peers whose traffic this hub carries.", () => relay.peers.length);
  metrics.counter("edgehub_relay_bytes_total", "Bytes carried for peers, both ways.", () => relay.bytes);
  metrics.counter("edgehub_relay_refusals_total", "Callers that the relay turned away.", () => relay.refusals);
}
