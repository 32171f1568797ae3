/** `edgehub install` turns a kubeadm node into an edge node. */
import { describeFlags, flag, parseCommandLine } from "../base/index.js";
import { hubFlags } from "../hub/index.js";
import { install, targetNodeFlags, withTargetNode } from "../installer/index.js";

export const installFlags = {
  ...targetNodeFlags,
  "replace-pods": flag.switch("Restart, one at a time, the pods that read the API past the hub, such as CoreDNS."),
  timeout: flag.duration("How long the hub, and then kubelet, may take to pass their checks.", "2m"),
};

export function help(): string {
  return `Usage: edgehub install [--dry-run] [--replace-pods] [flags of the hub]

Runs the hub under systemd, checks it, and points kubelet at it. A failure is rolled back.
Then lists the pods that still read the API past the hub, and so would fail after an offline reboot.
The hub's flags are kept in /etc/edgehub/config.yaml. Run it again after a change of settings, or an upgrade.

${describeFlags(installFlags)}  --version, --help
`;
}

export function run(args: string[]): Promise<number> {
  const { settings, given } = parseCommandLine("edgehub install", { ...hubFlags, ...installFlags }, args);
  return withTargetNode(settings, (node) =>
    install(node, given, { timeoutMs: settings.timeout, replacePods: settings["replace-pods"] }),
  );
}
