import { execFile } from "node:child_process";
import { createSocket } from "node:dgram";
import { isIPv4 } from "node:net";
import { codeOf, messageOf } from "../base/index.js";

/** A bridge with no ports holds an address as well as a dummy does, and nearly every node's kernel has bridges. */
const LINK_TYPES = ["dummy", "bridge", "ifb"];
/** Given at creation, so that the hub knows its own interface after a crash, and never removes another's. */
const OWN_MAC = "02:65:64:67:65:01";
/** `ip` takes milliseconds, unless the kernel's network lock is stuck. */
const COMMAND_LIMIT_MS = 5_000;

/** The interface that holds the address at which pods reach the hub. */
export class PodInterface {
  constructor(
    readonly name: string,
    readonly address: string,
  ) {}

  /** Starts no program, so it can be asked often. Node's list of interfaces leaves out a bridge with no ports. */
  hasAddress(): Promise<boolean> {
    const socket = createSocket(isIPv4(this.address) ? "udp4" : "udp6");
    return new Promise<boolean>((resolve) => {
      socket.once("error", () => resolve(false));
      socket.bind(0, this.address, () => resolve(true));
    }).finally(() => socket.close());
  }

  async ensure(): Promise<void> {
    const found = await this.describe();
    if (found === undefined) await this.create();
    else if (!found.includes(OWN_MAC) && !/\\\s+dummy\s/.test(found))
      throw new Error("an interface of that name exists, and is neither the hub's nor a dummy");
    const prefix = isIPv4(this.address) ? [`${this.address}/32`] : [`${this.address}/128`, "nodad"];
    await ip("link", "set", "dev", this.name, "up");
    await ip("address", "replace", ...prefix, "dev", this.name);
  }

  async remove(): Promise<void> {
    if ((await this.describe())?.includes(OWN_MAC)) await ip("link", "delete", "dev", this.name);
  }

  private describe(): Promise<string | undefined> {
    return ip("-details", "-oneline", "link", "show", "dev", this.name).catch(() => undefined);
  }

  private async create(): Promise<void> {
    const refusals = new Set<string>();
    for (const type of LINK_TYPES) {
      try {
        await ip("link", "add", "name", this.name, "address", OWN_MAC, "type", type);
        return;
      } catch (error) {
        refusals.add(messageOf(error));
      }
    }
    throw new Error([...refusals].join("; "));
  }
}

function ip(...args: string[]): Promise<string> {
  // A service's PATH often lacks the folders that hold it.
  const env = { PATH: `${process.env.PATH ?? "/usr/bin:/bin"}:/usr/sbin:/sbin`, LC_ALL: "C" };
  return new Promise((resolve, reject) => {
    execFile("ip", args, { env, timeout: COMMAND_LIMIT_MS }, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const reason = codeOf(error) === "ENOENT" ? "the program ip is not installed" : stderr.trim() || error.message;
      reject(new Error(reason));
    });
  });
}
