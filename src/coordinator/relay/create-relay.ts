/** Builds both ends of the relay: the client that goes through the leader, and the server for this hub's peers. */
import { COLLECTOR, messageOf, type Problems, parseHostPort, readTextFile } from "../../base/index.js";
import { certificates } from "../../certificates/index.js";
import { type CloudClient, certificatesIn, secondaryLink } from "../../cloud/index.js";
import type { Feature, Hub, HubBase } from "../../proxy/index.js";
import type { DialCollector, Leader, Pool, RelayApi } from "../contract.js";
import type { poolFlags } from "../flags.js";
import { dialThrough } from "./dial-leader.js";
import { RelayServer } from "./relay-server.js";
import { RelayedCloud } from "./relayed-cloud.js";

const CA_UNREADABLE = "relay-client-ca-unreadable";

export function relayedLink({ access, metrics, ownLink, problems, log }: HubBase, pool: Pool): RelayedCloud {
  // The leader goes through its own proxy, if it has one.
  const linkThrough = (leader: Leader): CloudClient =>
    secondaryLink(access, metrics, { dial: dialThrough(leader, access.credentials), proxyUrl: undefined, env: {} });
  const cloud = new RelayedCloud({ ownLink, pool, linkThrough, problems, log });
  metrics.gauge("edgehub_link_relayed", "Whether the cloud is reached through the pool's leader.", () =>
    Number(cloud.link.state === "relayed"),
  );
  return cloud;
}

export async function createRelay(
  hub: Hub<typeof poolFlags>,
  pool: Pool,
  relayed: RelayedCloud,
): Promise<Feature<RelayApi> & { api: RelayApi }> {
  let dialCollector: DialCollector | undefined;
  const server = await createServer(hub, pool, () => dialCollector);
  return {
    status: { relay: () => server && { address: hub.settings["relay-address"], peers: server.peers } },
    tasks: {
      "relayed link": (signal) => relayed.run(signal),
      ...(server && { relay: (signal) => server.run(signal) }),
    },
    api: {
      routeToCollector() {
        const { relayLeader } = relayed;
        if (!relayLeader) return undefined;
        const dial = dialThrough(relayLeader, hub.access.credentials);
        return { through: relayLeader.node, dial: (signal) => dial(COLLECTOR, signal) };
      },
      relayedPeers: () => server?.peers ?? [],
      shareCollector(dial) {
        dialCollector = dial;
      },
    },
  };
}

async function createServer(
  { settings, access, ownLink, problems, metrics, use }: Hub<typeof poolFlags>,
  pool: Pool,
  dialCollector: () => DialCollector | undefined,
): Promise<RelayServer | undefined> {
  const address = parseHostPort(settings["relay-address"]);
  if (!address) return undefined;
  const { serving } = use(certificates);
  const caFile = settings["relay-client-ca-file"];
  const readClientCa = caFile ? await clientCaReader(caFile, problems) : undefined;
  const tls = async () => ({ ca: (await readClientCa?.()) || access.credentials.current().ca, ...serving.current() });
  const relay = new RelayServer({ address, pool, ownLink, dialCollector, tls, problems });
  metrics.gauge("edgehub_relay_peers", "Peers whose traffic this hub carries.", () => relay.peers.length);
  metrics.counter("edgehub_relay_bytes_total", "Bytes carried for peers, both ways.", () => relay.bytes);
  metrics.counter("edgehub_relay_refusals_total", "Callers that the relay turned away.", () => relay.refusals);
  return relay;
}

/** Throws if the file cannot be read at the start. Later a bad file is reported, and the last good CA stays in use. */
async function clientCaReader(file: string, problems: Problems): Promise<() => Promise<string>> {
  const read = (): Promise<string> =>
    readTextFile(file, "relay's client CA", "give --relay-client-ca-file a readable PEM file");
  let ca = await read();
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
