import { existsSync } from "node:fs";
import { findProgram, tool } from "../tools.js";

const PROGRAMS = ["containerd", "ctr", "runc", "busybox", "ip", "unshare", "nsenter", "bash"];
const DEBIAN_PACKAGES =
  "containerd runc containernetworking-plugins busybox-static iproute2 iptables nftables conntrack";

export function cniPluginDir(): string | undefined {
  return ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"].find((dir) => existsSync(`${dir}/bridge`));
}

/** Throws, with the cure, unless this machine can run a real node. */
export async function checkNodeRequirements(): Promise<void> {
  if (process.platform !== "linux" || process.getuid?.() !== 0) {
    throw new Error("A real node needs Linux and root, to make its namespaces. Run this with sudo.");
  }
  const missing = [...PROGRAMS.filter((name) => !findProgram(name)), ...(cniPluginDir() ? [] : ["the CNI plugins"])];
  if (missing.length) {
    throw new Error(`A real node needs ${missing.join(", ")}. On Debian: apt-get install ${DEBIAN_PACKAGES}`);
  }
  await tool("kubelet");
}
