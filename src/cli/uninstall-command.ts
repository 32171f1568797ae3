/** `edgehub uninstall` restores what `edgehub install` replaced. */
import { describeFlags, flag, InputError, parseFlags, type Settings } from "../base/index.js";
import {
  addressesIn,
  hubStatus,
  type InstallRecord,
  readRecord,
  revert,
  type TargetNode,
  targetNodeFlags,
  withTargetNode,
} from "../installer/index.js";

export const uninstallFlags = {
  ...targetNodeFlags,
  "keep-data": flag.switch("Leave the cache and the hub's certificates on the node. The cache holds Secrets."),
  force: flag.switch("Uninstall even if the cloud is unreachable."),
};

export function help(): string {
  return `Usage: edgehub uninstall [--dry-run] [flags]

Points kubelet at the API server again, stops the hub, and puts back what edgehub install found.

${describeFlags(uninstallFlags)}  --version, --help
`;
}

export function run(args: string[]): Promise<number> {
  const settings = parseFlags("edgehub uninstall", uninstallFlags, args, { sharedWithHub: [] });
  return withTargetNode(settings, (node) => uninstall(node, settings));
}

async function uninstall(node: TargetNode, settings: Settings<typeof uninstallFlags>): Promise<void> {
  const record = readRecord(node.files);
  if (!record) return node.print("edgehub install has not been run here. Nothing had to change.");
  if (node.systemd && !settings.force && (await isLinkDown(record))) {
    throw new InputError(
      "this node has no link of its own to the cloud, so without the hub kubelet would have no API",
      "wait for the link, or give --force",
    );
  }
  await revert(node, settings["keep-data"] ? { ...record, data: [] } : record, {
    restartsKubelet: true,
    record: undefined,
  });
  if (node.dryRun) return node.print("This was a dry run: nothing was changed.");
  node.print("The hub is uninstalled. Pods that started under it still look for it: delete those that use the API.");
}

async function isLinkDown({ proven }: InstallRecord): Promise<boolean> {
  try {
    return proven !== undefined && (await hubStatus(addressesIn(proven.config))).cloud.state !== "online";
  } catch {
    // A hub that does not answer is of no use to kubelet, so removing it loses nothing.
    return false;
  }
}
