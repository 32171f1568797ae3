/** The steps of an install and of its undoing. Each is said aloud, and in a dry run only said. */
import { HUB_CONFIG_FILE } from "../base/index.js";
import type { Entry } from "./node-files.js";
import { HUB_UNIT, KUBELET_UNIT, PATHS } from "./paths.js";
import { type Footprint, type InstallRecord, writeRecord } from "./record.js";
import type { Workplace } from "./workplace.js";

/** A dry run prints the texts of the others. These may hold a token, or a proxy's password. */
const PRIVATE = [PATHS.environment, PATHS.nodeKubeconfig];

export async function step(node: Workplace, what: string, act: () => unknown): Promise<void> {
  node.say(node.dryRun ? `would ${what}` : what);
  if (!node.dryRun) await act();
}

export async function write(node: Workplace, path: string, entry: Entry): Promise<void> {
  await step(node, entry.kind === "link" ? `link ${path} to ${entry.target}` : `write ${path}`, () =>
    node.files.put(path, entry),
  );
  if (!node.dryRun || entry.kind !== "file" || PRIVATE.includes(path)) return;
  const text = Buffer.from(entry.base64, "base64").toString().trimEnd();
  const shown = path === HUB_CONFIG_FILE ? text.replace(/\b[a-z0-9]{6}\.[a-z0-9]{16}\b/g, "(hidden)") : text;
  node.say(shown.replace(/^/gm, "    "));
}

/** Has systemd read the unit files again first. */
export async function control(node: Workplace, verb: "restart" | "stop", unit: string): Promise<void> {
  const { systemd } = node;
  if (!systemd) return;
  await step(node, `${verb} ${unit}`, async () => {
    await systemd.run("daemon-reload");
    await systemd.run(verb, unit);
  });
}

/**
 * Kubelet leaves the hub before the hub stops, and the record goes last. So this can be cut short at any point and run
 * again. `record` is what is to be on the node afterwards.
 */
export async function revert(
  node: Workplace,
  { before, folders, data, hubWasRunning }: Footprint,
  { restartsKubelet, record }: { restartsKubelet: boolean; record: InstallRecord | undefined },
): Promise<void> {
  const { files, systemd } = node;
  const restore = async (paths: string[]): Promise<void> => {
    for (const path of paths) {
      const entry = before[path];
      if (!entry) continue;
      const put = (): void => files.put(path, entry);
      if (entry.kind !== "absent") await step(node, `put back ${path}`, put);
      else if (files.entry(path).kind !== "absent") await step(node, `remove ${path}`, put);
      else if (!node.dryRun) put();
    }
  };
  const kubelets = [PATHS.dropIn, PATHS.kubeletKubeconfig];
  await restore(kubelets);
  if (restartsKubelet) await control(node, "restart", KUBELET_UNIT);
  // A hub that fails is not running, yet systemd would go on starting it.
  if (files.text(PATHS.unit)) await control(node, "stop", HUB_UNIT);
  await restore(Object.keys(before).filter((path) => !kubelets.includes(path)));
  for (const path of data.filter((each) => files.exists(each)))
    await step(node, `remove ${path} and all in it`, () => files.removeTree(path));
  if (hubWasRunning) await control(node, "restart", HUB_UNIT);
  if (node.dryRun) return;
  await systemd?.run("daemon-reload");
  writeRecord(files, record);
  for (const folder of folders.toSorted().toReversed()) files.removeIfEmpty(folder);
}
