/** `edgehub kubeconfig` prints a kubeconfig for the site API: root's for this node, or a technician's for a pool. */
import { fchmod, fstatSync } from "node:fs";
import { promisify } from "node:util";
import { describeFlags, InputError, parseCommandLine } from "../base/index.js";
import { kubeconfigFlags, TECHNICIAN_FLAGS } from "./kubeconfig/flags.js";
import { rootKubeconfig } from "./kubeconfig/root.js";
import { technicianKubeconfig } from "./kubeconfig/technician.js";

export function help(): string {
  return `Usage: edgehub kubeconfig [--serve-port PORT] > FILE
       edgehub kubeconfig --pool NAME --user NAME --role view|operate [--valid 720h] --kubeconfig ADMIN > FILE

Prints a kubeconfig with which kubectl works at a site that has no cloud.

Run the first form as root on a node, at any time. It reaches that node.

A cluster administrator runs the second form ahead of time, for a technician. It reaches every member of that pool, and cannot be revoked during an outage. The role operate is as good as root there.

${describeFlags(kubeconfigFlags)}`;
}

export async function run(args: string[]): Promise<number> {
  const { settings, given } = parseCommandLine("edgehub kubeconfig", kubeconfigFlags, args, {
    sharedWithHub: ["serve-port", "bind-address", "site-port", "namespace"],
  });
  const stray = TECHNICIAN_FLAGS.find((name) => given.get(name)?.origin.startsWith("--"));
  if (!settings.pool && stray)
    throw new InputError(`--${stray} is only for a technician's kubeconfig`, "add --pool, or leave it out");
  const text = await (settings.pool ? technicianKubeconfig(settings) : rootKubeconfig(settings));
  // The shell makes a file that everyone may read. Some file systems, as on a USB stick, cannot change that.
  if (fstatSync(process.stdout.fd).isFile()) await promisify(fchmod)(process.stdout.fd, 0o600).catch(() => {});
  process.stdout.write(text);
  return 0;
}
