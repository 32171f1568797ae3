/** deploy/edgehub.service, fitted to a node. */

import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { HUB_CONFIG_FILE, packageFile, VERSION } from "../base/index.js";
import { quoted } from "./unit-file.js";

/** Before it, systemd may drop the message of a systemd-notify that has already ended, and so kill a sound hub. */
export const OLDEST_SYSTEMD_WITH_WATCHDOG = 246;

const IN_HOME = /^\/(home|root)\//;
const IN_TMP = /^(\/var)?\/tmp\//;

/** This very program, by the paths that the node has for it. */
export interface Program {
  command: string[];
  /** The archive's own `edgehub`. npm has put its one on the PATH already. */
  launcher: string | undefined;
  /** Differs once the package has been replaced, even by the same version. */
  build: string;
  /** It lies where a clean-up or a removed account would take it along. */
  isAstray: boolean;
}

export function thisProgram(root: string): Program {
  const onNode = (path: string): string => (path.startsWith(`${root}/`) ? path.slice(root.length) : path);
  const main = realpathSync(fileURLToPath(packageFile("dist/cli/main.js")));
  const launcher = join(dirname(main), "../../bin/edgehub");
  const command = [process.execPath, main].map(onNode);
  return {
    command,
    launcher: existsSync(launcher) ? onNode(launcher) : undefined,
    build: `${VERSION} ${statSync(main).ctime.toISOString()}`,
    isAstray: command.some((path) => IN_HOME.test(path) || IN_TMP.test(path)),
  };
}

export interface UnitOptions {
  command: string[];
  /** The folders that the hub writes. */
  written: string[];
  /** The other paths in its settings. */
  read: string[];
  /** It may import YurtHub's cache, and with it tokens that belong to the pods' users. */
  readsPodTokens: boolean;
  hasWatchdog: boolean;
}

export function hubUnit({ command, written, read, readsPodTokens, hasWatchdog }: UnitOptions): string {
  let unit = readFileSync(packageFile("deploy/edgehub.service"), "utf8");
  const set = (key: string, change: (value: string) => string): void => {
    unit = unit.replace(new RegExp(`(?<=^${key}=).*$`, "m"), change);
  };
  const line = (words: string[]): string => words.map((word) => quoted(word).replaceAll("$", "$$$$")).join(" ");
  set("ExecStartPre", () => `-+mkdir -p -m 0700 ${line(written)}`);
  set("ExecStart", () => line([...command, "--config", HUB_CONFIG_FILE]));
  set("ReadWritePaths", () => written.map((path) => quoted(`-${path}`)).join(" "));
  const used = [...command, ...written, ...read];
  const usesHome = used.some((path) => IN_HOME.test(path));
  if (usesHome) set("ProtectHome", () => "read-only");
  if (usesHome || readsPodTokens) set("CapabilityBoundingSet", (kept) => `${kept} CAP_DAC_READ_SEARCH`);
  if (used.some((path) => IN_TMP.test(path))) set("PrivateTmp", () => "no");
  if (!hasWatchdog) {
    set("Type", () => "simple");
    set("WatchdogSec", () => "0");
  }
  return unit.replace(
    /^#.*\n/,
    "# Written by edgehub install, which replaces it. To change it: systemctl edit edgehub\n",
  );
}
