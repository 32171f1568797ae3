import { flag, parseHostPort } from "../../base/index.js";

export const egressFlags = {
  "egress-socket": flag.text("PATH", "Serve as the API server's egress proxy on this Unix socket."),
  "egress-peers": flag.list(
    "HOST:PORT",
    "The replicas to ask for a node's tunnel. Each address of a name is one, and this replica may be among them.",
    { expects: "hosts with ports, such as gateway-peers.kube-system.svc:10276", parse: parseHostPort },
  ),
  "egress-peer-key-file": flag.text(
    "FILE",
    "A random text that all replicas share. With it, this replica takes hubs' tunnels and offers them to the others.",
  ),
  "egress-peer-port": flag.port("The port for other replicas, on --bind-address.", 10276),
};
