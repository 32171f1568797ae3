/** Builds both ends of the relay: the client that goes through the leader, and the server for this hub's peers. */
import { COLLECTOR, GATEWAY, messageOf, type Problems, parseHostPort, readTextFile } from "../../base/index.js";
import { certificates } from "../../certificates/index.js";
import { type Cloud, type CloudClient, certificatesIn, type Dial, secondaryLink } from "../../cloud/index.js";
import type { Hub, HubBase } from "../../proxy/index.js";
import type { DialCollector, Leader, Pool, RelayApi } from "../contract.js";
import type { poolFlags } from "../flags.js";
import { followSite } from "../follow-site.js";
import type { Site, SitePool } from "../site.js";
import { relayAddressOf } from "./address.js";
import { dialThrough } from "./dial-leader.js";
import { RelayServer } from "./relay-server.js";
import { RelayedCloud } from "./relayed-cloud.js";

const CA_UNREADABLE = "relay-client-ca-unreadable";

export interface Relay extends Omit<RelayApi, "shareCollector"> {
  /** The section `relay` of the status. */
  status(): object | undefined;
}

function relayedLink({ access, metrics, ownLink, problems, log }: HubBase, pool: Pool): RelayedCloud {
  // The leader goes through its own proxy, if it has one.
  const linkThrough = (leader: Leader): CloudClient => {
    const dial = dialThrough(leader, access.credentials);
    const dialGateway: Dial = (_, signal) => dial(GATEWAY, signal);
    return secondaryLink(access, metrics, { dial, dialGateway, proxyUrl: undefined, env: {} });
  };
  const cloud = new RelayedCloud({ ownLink, pool, linkThrough, problems, log });
  metrics.gauge("edgehub_link_relayed", "Whether the cloud is reached through the pool's leader.", () =>
    Number(cloud.link.state === "relayed"),
  );
  return cloud;
}

export async function startRelay(
  hub: Hub<typeof poolFlags>,
  site: Site,
  pool: Pool,
  dialCollector: () => DialCollector | undefined,
  layer: { replace(cloud: Cloud): void },
): Promise<Relay> {
  const { settings } = hub;
  const mayServe = settings["enable-coordinator"] ? parseHostPort(settings["relay-address"]) : true;
  const server = mayServe ? await createServer(hub, pool, dialCollector) : undefined;
  const relayed = relayedLink(hub, pool);
  layer.replace(relayed);
  hub.startTask("relayed link", (signal) => relayed.run(signal));
  const addressIn = (joined: SitePool | undefined): string => (joined ? relayAddressOf(settings, joined) : "");
  const serve = async (joined: SitePool | undefined, signal: AbortSignal): Promise<void> => {
    const address = parseHostPort(addressIn(joined));
    if (address) await server?.run(address, signal);
  };
  // The tunnels outlast a change of generation, and end with a move to another pool.
  hub.startTask("relay", (signal) =>
    followSite(site, (joined) => `${joined.name} ${addressIn(joined)}`, serve, signal),
  );
  return {
    status: () => (server && addressIn(site.pool) ? { address: addressIn(site.pool), peers: server.peers } : undefined),
    relayedPeers: () => server?.peers ?? [],
    routeToCollector() {
      const { relayLeader } = relayed;
      if (!relayLeader) return undefined;
      const dial = dialThrough(relayLeader, hub.access.credentials);
      return { through: relayLeader.node, dial: (signal) => dial(COLLECTOR, signal) };
    },
  };
}

async function createServer(
  { settings, access, ownLink, problems, metrics, use }: Hub<typeof poolFlags>,
  pool: Pool,
  dialCollector: () => DialCollector | undefined,
): Promise<RelayServer> {
  const { serving } = use(certificates);
  const caFile = settings["relay-client-ca-file"];
  const readFile = (): Promise<string> =>
    readTextFile(caFile, "relay's client CA", "give --relay-client-ca-file a readable PEM file");
  // A bad file stops a hub that starts with its pool in the flags. One that joins later must go on.
  const first = caFile && settings["enable-coordinator"] ? await readFile() : "";
  const readClientCa = caFile
    ? clientCaReader(caFile, readFile, first, problems)
    : () => access.credentials.current().ca;
  const tls = async () => ({ ca: await readClientCa(), ...serving.current() });
  const relay = new RelayServer({ pool, ownLink, dialCollector, tls, problems });
  metrics.gauge("edgehub_relay_peers", "Peers whose traffic this hub carries.", () => relay.peers.length);
  metrics.counter("edgehub_relay_bytes_total", "Bytes carried for peers, both ways.", () => relay.bytes);
  metrics.counter("edgehub_relay_refusals_total", "Callers that the relay turned away.", () => relay.refusals);
  return relay;
}

/** A bad file is reported, and the last good CA stays in use. */
function clientCaReader(
  file: string,
  read: () => Promise<string>,
  first: string,
  problems: Problems,
): () => Promise<string> {
  let ca = first;
  return async () => {
    try {
      const text = await read();
      if (text !== ca) ca = certificatesIn({ text, origin: `--relay-client-ca-file ${file}` });
      problems.clear(CA_UNREADABLE);
    } catch (error) {
      const hint = "fix --relay-client-ca-file; until then the relay trusts what it last read";
      problems.report({ code: CA_UNREADABLE, message: messageOf(error), hint });
    }
    return ca;
  };
}
