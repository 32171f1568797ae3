/** Starts the hub, proves it, and only then points kubelet at it. A failure takes back all that this run did. */
import { type GivenFlags, HUB_CONFIG_FILE, InputError, messageOf } from "../base/index.js";
import { awaitHeartbeat, awaitHub, hubStatus, isListening } from "./checks.js";
import { thisProgram } from "./hub-unit.js";
import { fileEntry } from "./node-files.js";
import { HUB_UNIT, KUBELET_UNIT, PATHS } from "./paths.js";
import { addressesIn, type Plan, planInstall } from "./plan.js";
import { extended, type Footprint, footprintOf, type InstallRecord, readRecord, writeRecord } from "./record.js";
import { control, revert, step, write } from "./steps.js";
import type { Workplace } from "./workplace.js";

export async function install(node: Workplace, given: GivenFlags, limitMs: number): Promise<void> {
  const { files, systemd, dryRun, signal, say } = node;
  const earlier = readRecord(files);
  const program = thisProgram(files.root);
  const plan = planInstall(files, given, program, (await systemd?.version()) ?? Number.NaN);
  for (const warning of plan.warnings) say(`warning: ${warning}`);

  const hubRuns = (await systemd?.isRunning(HUB_UNIT)) ?? false;
  if (systemd && !hubRuns) await checkPortsAreFree(plan);
  const proven = { build: program.build, config: plan.config };
  const isUnsettled = systemd !== undefined && !earlier?.settled;
  const isStale = !hubRuns || earlier?.proven?.build !== proven.build || earlier.proven.config !== proven.config;
  const restartsHub = plan.forHub.length > 0 || isUnsettled || (systemd !== undefined && isStale);
  const restartsKubelet = plan.forKubelet.length > 0 || isUnsettled;
  if (!restartsHub && !restartsKubelet) return say(`Edge Hub is installed on ${plan.nodeName}. Nothing had to change.`);

  // A node that depends on a hub already may change it offline, but no change may cost it the link.
  const mustBeOnline = !plan.kubeletUsesPort || (hubRuns && (await wasOnline(earlier, plan)));
  const paths = [...plan.forHub, ...plan.forKubelet].map(({ path }) => path);
  const footprint = footprintOf(files, paths, plan.data, hubRuns);
  const record = extended(earlier, footprint);
  const patience = { limitMs, signal };
  let atFault = HUB_UNIT;
  try {
    if (!dryRun) writeRecord(files, record);
    for (const { path, entry } of plan.forHub) await write(node, path, entry);
    if (restartsHub) await control(node, "restart", HUB_UNIT);
    if (systemd) await step(node, "check that the hub serves this node", () => awaitHub(plan, mustBeOnline, patience));
    if (restartsKubelet) {
      signal.throwIfAborted();
      atFault = KUBELET_UNIT;
      for (const { path, entry } of plan.forKubelet) await write(node, path, entry);
      await control(node, "restart", KUBELET_UNIT);
      if (systemd) await step(node, "check that kubelet renews its Lease", () => awaitHeartbeat(plan, patience));
    }
    if (systemd && !dryRun) writeRecord(files, { ...record, proven, settled: true });
  } catch (error) {
    const cause = messageOf(error);
    const isOverwritten = earlier?.proven && earlier.proven.build !== program.build && !paths.includes(PATHS.unit);
    const wayBack = "the program was replaced in place, so put the earlier release back and run its edgehub install";
    await rollBack(node, footprint, earlier, atFault).catch((second) => {
      const hint = files.exists(PATHS.record)
        ? "mend that, and run edgehub install or uninstall"
        : "nothing was changed";
      throw new InputError(
        `${cause}; and taking it back failed too: ${messageOf(second)}`,
        isOverwritten ? wayBack : hint,
      );
    });
    throw new InputError(
      cause,
      isOverwritten ? wayBack : earlier ? "the node runs as it did before" : "the node is as it was",
    );
  }
  say(await conclusion(node, plan));
}

async function checkPortsAreFree({ plainUrl, managementUrl }: Plan): Promise<void> {
  for (const url of [plainUrl, managementUrl]) {
    if (!(await isListening(url))) continue;
    throw new InputError(
      `another program listens at ${new URL(url).host}`,
      "if it is YurtHub or a hub started by hand, stop and disable it; else choose other ports",
    );
  }
}

async function wasOnline(earlier: InstallRecord | undefined, plan: Plan): Promise<boolean> {
  try {
    return (await hubStatus(earlier?.proven ? addressesIn(earlier.proven.config) : plan)).cloud.state !== "offline";
  } catch {
    return false;
  }
}

async function rollBack(
  node: Workplace,
  footprint: Footprint,
  earlier: InstallRecord | undefined,
  atFault: string,
): Promise<void> {
  const { systemd, say } = node;
  if (systemd && !node.signal.aborted) say(await systemd.describe(atFault));
  say("The install failed, and is taken back:");
  const setAside = earlier && withdrawEdits(node, footprint, earlier);
  const hubWasRunning = footprint.hubWasRunning || earlier?.proven !== undefined;
  const options = { restartsKubelet: atFault === KUBELET_UNIT, record: setAside ?? earlier };
  await revert(node, { ...footprint, hubWasRunning }, options);
}

/** A file that was edited since it last worked would fail again, so the hub gets that one back. */
function withdrawEdits(node: Workplace, footprint: Footprint, earlier: InstallRecord): InstallRecord | undefined {
  const { files } = node;
  const there = footprint.before[HUB_CONFIG_FILE];
  const edited = there?.kind === "file" ? Buffer.from(there.base64, "base64").toString() : files.text(HUB_CONFIG_FILE);
  if (!earlier.proven || edited === undefined || edited === earlier.proven.config) return undefined;
  const record = extended(earlier, footprintOf(files, [HUB_CONFIG_FILE, PATHS.rejectedConfig], [], true));
  writeRecord(files, record);
  files.put(PATHS.rejectedConfig, fileEntry(edited, 0o600));
  const now = files.entry(HUB_CONFIG_FILE);
  footprint.before[HUB_CONFIG_FILE] = fileEntry(earlier.proven.config, now.kind === "file" ? now.mode : 0o600);
  node.say(`keep the edited settings in ${PATHS.rejectedConfig}`);
  return { ...record, settled: earlier.settled };
}

async function conclusion({ dryRun, systemd, files }: Workplace, plan: Plan): Promise<string> {
  if (dryRun) return "This was a dry run: nothing was changed.";
  if (!systemd)
    return `The files are in ${files.root}. Nothing was started or checked: they take effect when it boots.`;
  const problems = (await hubStatus(plan).catch(() => undefined))?.problems ?? [];
  return [
    `Kubelet on ${plan.nodeName} goes through the hub. See how it does with: edgehub status`,
    ...problems.map(({ message, cure }) => `to do: ${message}; ${cure}`),
  ].join("\n");
}
