import { join } from "node:path";
import { run } from "../program.js";
import { removeDir } from "../scratch.js";
import { until } from "../until.js";
import { entries, runningContainers } from "./containers.js";
import type { Machine } from "./machine.js";
import type { NodeService } from "./service.js";

/** A container that ignores SIGTERM this long is left to the loss of power. */
const GRACE_MS = 3_000;

/** Has kubelet log the end of each deregistration, whether or not its writes succeeded. */
export const LOG_DEREGISTRATIONS = "--vmodule=operation_generator=4";

/** Sends SIGTERM to every container, and waits until kubelet has dealt with the plugins that left. */
export async function stopPods(machine: Machine, kubelet: NodeService): Promise<void> {
  const plugins = () => entries(machine.path("/var/lib/kubelet/plugins_registry")).length;
  const deregistered = () => kubelet.logs.split('"DeRegisterPlugin called"').length;
  const total = plugins() + deregistered();
  const pids = runningContainers(machine).map(({ pid }) => String(pid));
  await run(...machine.wrap("busybox", ["kill", "-TERM", ...pids]));
  await until(() => runningContainers(machine).length === 0, "the containers to end", GRACE_MS).catch(() => {});
  await until(() => plugins() + deregistered() >= total, "kubelet to deregister the plugins");
}

/** Removes what kubelet removes when it unmounts a volume, so that its next start finds no trace of the mount. */
export function forgetCsiMounts(kubeletDir: string): void {
  const pods = join(kubeletDir, "pods");
  for (const uid of entries(pods)) removeDir(join(pods, uid, "volumes/kubernetes.io~csi"));
  removeDir(join(kubeletDir, "plugins/kubernetes.io/csi"));
}
