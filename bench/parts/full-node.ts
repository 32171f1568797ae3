/** A real node with as many pods as kubelet allows. */
import { readdirSync, readFileSync } from "node:fs";
import { type ControlPlane, deployReaders, type LabNode, until } from "../../test/lab/index.js";

const START_LIMIT_MS = 20 * 60_000;

export const KUBELET_ARGS = [
  // Kubelet's own scans of its containers would otherwise take most of a small machine.
  "--housekeeping-interval=60s",
  // Without this, kubelet sends a warning for each pod every minute, and the node is not idle.
  "--cluster-dns=10.96.0.10",
];

/** Finds the hub by its command line, because wrappers start it in the node's PID namespace. */
export function pidOfHub({ hubCacheDir }: LabNode): number {
  const isHub = (pid: string): boolean => {
    try {
      const args = readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0");
      return args[0] === process.execPath && args.includes(hubCacheDir);
    } catch {
      return false;
    }
  };
  return Number(readdirSync("/proc").find(isHub));
}

export async function startPods(cp: ControlPlane, node: LabNode, count: number): Promise<void> {
  // No audience means the API server, as most pods' tokens have.
  await deployReaders(cp, node, count, "");
  await until(() => node.containers().length >= count, "the pods to run", START_LIMIT_MS);
}
