/** The API server's egress proxy, through which it reaches kubelets behind NAT. */
import { createServer } from "node:http";
import { InputError } from "../../base/index.js";
import { TUNNEL } from "../../gateway-api/index.js";
import type { GatewayContext } from "../context.js";
import { serveConnects } from "./connect-server.js";
import { ConnectedHubs } from "./hubs.js";
import { NodeIndex } from "./nodes.js";
import { Peers } from "./peers.js";
import { EgressProxy } from "./proxy.js";
import { listenOnSocket } from "./socket.js";

/** It waits for neither the API server nor a certificate, since a webhook on the way to those may need the socket. */
export async function addEgress(gateway: GatewayContext): Promise<void> {
  const { settings, runtime, metrics, cloud, routes } = gateway;
  const [path, keyFile, names] = [
    settings["egress-socket"],
    settings["egress-peer-key-file"],
    settings["egress-peers"],
  ];
  if (names.length > 0 && !keyFile)
    throw new InputError("--egress-peers needs a key", "give every replica the same --egress-peer-key-file");
  const isWanted = Boolean(path || keyFile);
  routes.streams.set(`GET ${TUNNEL.path}`, ({ stream }) => {
    stream.respond({ ":status": 200, [TUNNEL.wantedHeader]: String(isWanted) }, { endStream: isWanted });
  });
  if (!isWanted) return;

  const hubs = new ConnectedHubs();
  routes.upgrades.set(TUNNEL.path, (call) => hubs.accept(call));
  metrics.gauge("edgehub_gateway_tunnel_hubs", "Nodes whose tunnels end at this replica.", () => hubs.size);
  metrics.gauge("edgehub_gateway_tunnels", "Their open tunnels.", () => hubs.tunnels);
  const peers = new Peers(gateway);
  if (keyFile) await peers.listen(hubs);
  if (!path) return;

  const nodes = new NodeIndex();
  runtime.start("nodes", (signal) => nodes.run(cloud, runtime.problems, signal));
  const proxy = new EgressProxy(gateway, nodes, { hubs, peers, names });
  const server = createServer();
  serveConnects(runtime, server, (message, gone) => proxy.connect(message, gone));
  await listenOnSocket(server, path);
  server.on("error", (error) => runtime.log.warn({ cause: error.message }, "the API server could not be accepted"));
}
