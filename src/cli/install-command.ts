/** `edgehub install` turns a kubeadm node into an edge node. */
import { describeFlags, flag, parseCommandLine } from "../base/index.js";
import { hubFlags } from "../hub/index.js";
import { install, targetNodeFlags, withTargetNode } from "../installer/index.js";

export const installFlags = {
  ...targetNodeFlags,
  timeout: flag.duration("How long the hub, and then kubelet, may take to pass their checks.", "2m"),
};

export function help(): string {
  return `Usage: edgehub install [--dry-run] [flags of the hub]

Runs the hub under systemd, checks it, and points kubelet at it. A failure is rolled back.
The hub's flags are kept in /etc/edgehub/config.yaml. Run it again after a change of settings, or an upgrade.

${describeFlags(installFlags)}  --version, --help
`;
}

export function run(args: string[]): Promise<number> {
  const { settings, given } = parseCommandLine("edgehub install", { ...hubFlags, ...installFlags }, args);
  return withTargetNode(settings, (node) => install(node, given, settings.timeout));
}
