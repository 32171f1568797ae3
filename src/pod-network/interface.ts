import { execFile } from "node:child_process";
import { createSocket } from "node:dgram";
import { isIPv4 } from "node:net";
import { codeOf, messageOf } from "../base/index.js";

/** The types to try, in order. An empty bridge holds an address as well as a dummy, and nearly every kernel has it. */
const LINK_TYPES = ["dummy", "bridge", "ifb"];
/** This MAC address marks the interface, so that the hub recognises it after a crash and never removes another. */
const OWN_MAC = "02:65:64:67:65:01";
/** `ip` takes milliseconds, unless the kernel's network lock is stuck. */
const COMMAND_TIMEOUT_MS = 5_000;

/** The interface that holds the address at which pods reach the hub. */
export class PodInterface {
  constructor(
    readonly name: string,
    readonly address: string,
  ) {}

  /**
   * Tests the address by binding to it. That starts no process, so it can be called often. `os.networkInterfaces` would
   * omit a bridge with no ports.
   */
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
    const errors = new Set<string>();
    for (const type of LINK_TYPES) {
      try {
        await ip("link", "add", "name", this.name, "address", OWN_MAC, "type", type);
        return;
      } catch (error) {
        errors.add(messageOf(error));
      }
    }
    throw new Error([...errors].join("; "));
  }
}

function ip(...args: string[]): Promise<string> {
  // A service's PATH often lacks the sbin folders.
  const env = { PATH: `${process.env.PATH ?? "/usr/bin:/bin"}:/usr/sbin:/sbin`, LC_ALL: "C" };
  return new Promise((resolve, reject) => {
    execFile("ip", args, { env, timeout: COMMAND_TIMEOUT_MS }, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const reason = codeOf(error) === "ENOENT" ? "the program ip is not installed" : stderr.trim() || error.message;
      reject(new Error(reason));
    });
  });
}
