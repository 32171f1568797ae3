import { SERVICE_RANGE } from "../api-server.js";
import { freePort } from "../ports.js";
import { mustRun, Program } from "../program.js";

/** Fixed, so that the host's ARP entry stays good across a reboot. */
const NODE_MAC = "02:00:00:00:00:02";
/** The addresses of every site behind NAT. They are in the range for tests, and outside those of the cables. */
const LAN = { router: "198.18.0.1", node: "198.18.0.2" };
/** Lets connections out, and none in. */
const NAT_RULES = `table ip router {
  chain out { type nat hook postrouting priority srcnat; oifname "uplink" masquerade; }
  chain through { type filter hook forward priority filter; iifname "uplink" ct state new reject; }
}
`;

/**
 * The cable between the host and one node: host - switch - node. The node's network namespace is new at every boot.
 * The switch is a namespace held by one process, so all of this goes away with that process, however it ends.
 * With NAT that namespace is a router, and the node has the same address as every other node behind one.
 */
export class Network {
  private constructor(
    readonly hostAddress: string,
    readonly nodeAddress: string,
    readonly switchProcess: Program,
    readonly hostInterface: string,
    /** The address that the host sees. Behind NAT it is the router's. */
    readonly publicAddress: string,
  ) {}

  static async create(nat = false): Promise<Network> {
    // No other lab holds this port, so none picks this /30 of 198.18.0.0/15, the range set aside for tests.
    const id = await freePort();
    const address = (host: number) => `198.${18 + (id >> 14)}.${(id >> 6) & 255}.${(id & 63) * 4 + host}`;
    const holder = await startSwitch();
    const name = `edgehub${id}`;
    await ip(undefined, [
      `link add ${name} type veth peer name uplink netns ${holder.pid}`,
      `address add ${address(1)}/30 dev ${name}`,
      `link set ${name} up`,
    ]);
    if (nat) await makeRouter(holder.pid, address(2));
    else await ip(holder.pid, ["link set uplink master switch up"]);
    return new Network(address(1), nat ? LAN.node : address(2), holder, name, address(2));
  }

  /** There is no default route: the node reaches the host's end of the cable, and nothing beyond. */
  async plugIn(nodePid: number): Promise<void> {
    await ip(this.switchProcess.pid, [
      `link add node type veth peer name eth0 address ${NODE_MAC} netns ${nodePid}`,
      "link set node master switch up",
    ]);
    await ip(nodePid, [
      "link set lo up",
      `address add ${this.nodeAddress}/30 dev eth0`,
      "link set eth0 up",
      `route add ${SERVICE_RANGE} dev eth0`,
      ...(this.nodeAddress === LAN.node ? [`route add ${this.hostAddress} via ${LAN.router}`] : []),
    ]);
  }

  /** Makes the cable a slow line with one long queue in each direction, as a mobile link is. Only behind NAT. */
  async shape(bitsPerSecond: number, queueSeconds: number): Promise<void> {
    const queue = `root tbf rate ${bitsPerSecond} burst 3200 latency ${queueSeconds}s`;
    const input = ["uplink", "node"].map((device) => `qdisc replace dev ${device} ${queue}\n`).join("");
    await mustRun("nsenter", [`--target=${this.switchProcess.pid}`, "--net", "tc", "-batch", "-"], { input });
  }

  /** Call while the node's namespace still exists; the kernel would remove the cable too, but only later. */
  async unplug(): Promise<void> {
    await ip(this.switchProcess.pid, ["link delete node"]);
  }

  async remove(): Promise<void> {
    if (!this.switchProcess.running) return;
    await ip(undefined, [`link delete ${this.hostInterface}`]);
    await this.switchProcess.kill();
  }
}

/** Forwarding and the rules are set in the switch's own namespace. */
async function makeRouter(pid: number, publicAddress: string): Promise<void> {
  await ip(pid, [
    `address add ${publicAddress}/30 dev uplink`,
    "link set uplink up",
    `address add ${LAN.router}/30 dev switch`,
  ]);
  const script = "echo 1 > /proc/sys/net/ipv4/ip_forward; nft -f -";
  await mustRun("nsenter", [`--target=${pid}`, "--net", "sh", "-ec", script], { input: NAT_RULES });
}

/** A process that holds a network namespace with the bridge "switch". */
export async function startSwitch(): Promise<Program> {
  const holder = new Program("unshare", ["--net", "sh", "-c", "echo ready; exec sleep infinity"]);
  await holder.waitUntil(() => holder.stdout);
  await ip(holder.pid, ["link add switch type bridge", "link set switch up"]);
  return holder;
}

export async function ip(namespaceOf: number | undefined, commands: string[]): Promise<void> {
  const input = `${commands.join("\n")}\n`;
  if (namespaceOf === undefined) await mustRun("ip", ["-batch", "-"], { input });
  else await mustRun("nsenter", [`--target=${namespaceOf}`, "--net", "ip", "-batch", "-"], { input });
}
