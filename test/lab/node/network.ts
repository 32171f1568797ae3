import { SERVICE_RANGE } from "../api-server.js";
import { freePort } from "../ports.js";
import { mustRun, Program } from "../program.js";

/** Fixed, so that the host's ARP entry stays good across a reboot. */
const NODE_MAC = "02:00:00:00:00:02";

/**
 * The cable between the host and one node: host - switch - node. The node's network namespace is new at every boot.
 * The switch is a namespace held by one process, so all of this goes away with that process, however it ends.
 */
export class Network {
  private constructor(
    readonly hostAddress: string,
    readonly nodeAddress: string,
    readonly switchProcess: Program,
    readonly hostInterface: string,
  ) {}

  static async create(): Promise<Network> {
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
    await ip(holder.pid, ["link set uplink master switch up"]);
    return new Network(address(1), address(2), holder, name);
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
    ]);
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
