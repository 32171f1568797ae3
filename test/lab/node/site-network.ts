import type { Program } from "../program.js";
import { ip, startSwitch } from "./network.js";

interface Member {
  address: string;
  podCidr: string;
  /** The node's first process, while it has power. */
  pid?: number;
}

/** A site's own switch, on which nodes reach each other's InternalIP and pods. It has no way to the host or the cloud. */
export class SiteNetwork {
  readonly #members: Member[] = [];

  private constructor(readonly switchProcess: Program) {}

  static async create(): Promise<SiteNetwork> {
    return new SiteNetwork(await startSwitch());
  }

  async addPort(address: string, podCidr: string) {
    const member: Member = { address, podCidr };
    const others = [...this.#members];
    const number = this.#members.push(member);
    for (const { pid } of others) if (pid) await ip(pid, routesTo(member));
    // Fixed, so that the other nodes' ARP entries stay good across a reboot.
    const mac = `02:00:00:00:01:${number.toString(16).padStart(2, "0")}`;
    return {
      plugIn: async (pid: number) => {
        await ip(this.switchProcess.pid, [
          `link add port${number} type veth peer name eth1 address ${mac} netns ${pid}`,
          `link set port${number} master switch up`,
        ]);
        await ip(pid, [`address add ${address}/32 dev eth1`, "link set eth1 up"]);
        member.pid = pid;
        await ip(pid, this.#members.filter((other) => other !== member).flatMap(routesTo));
      },
      unplug: async () => {
        if (!member.pid) return;
        member.pid = undefined;
        await ip(this.switchProcess.pid, [`link delete port${number}`]);
      },
    };
  }

  /** Call after its nodes have stopped. */
  remove(): Promise<void> {
    return this.switchProcess.kill();
  }
}

function routesTo({ address, podCidr }: Member): string[] {
  return [`route replace ${address} dev eth1`, `route replace ${podCidr} via ${address} dev eth1`];
}
