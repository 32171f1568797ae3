/** `edgehub support-bundle` collects what a distant colleague needs into one archive. It works while the hub is down too. */
import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { arch, hostname, release, uptime } from "node:os";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import { createTar } from "nanotar";
import {
  codeOf,
  describeFlags,
  flag,
  InputError,
  messageOf,
  parseFlags,
  type Settings,
  safeJson,
  VERSION,
} from "../base/index.js";
import { takeSnapshot } from "../cache/index.js";
import { asObject, asString } from "../kube/index.js";
import { readKeyFile } from "../storage/index.js";
import { listingOf } from "./cache/list.js";
import { cacheFlags } from "./cache/request.js";
import { hubAddressFlags, requestHub, requestHubText } from "./request-hub.js";
import { describeStatus } from "./status/describe.js";
import { fetchReport } from "./status-command.js";
import { redact } from "./support-bundle/redact.js";

const sharedFlags = {
  ...hubAddressFlags,
  "disk-cache-path": cacheFlags["disk-cache-path"],
  "cache-key-file": cacheFlags["cache-key-file"],
};

export const supportBundleFlags = {
  output: flag.text(
    "FILE",
    "Where to write it, or - for standard output. By default edgehub-support-TIME.tar.gz. Also -o.",
  ),
  o: { ...flag.text("FILE", "As --output."), hidden: true },
  ...sharedFlags,
};

const TIMEOUT_MS = 10_000;
const JOURNAL = { lines: 5_000, maxBytes: 16 * 1024 * 1024 };
const FOLDER = "edgehub-support";

export function help(): string {
  return `Usage: edgehub support-bundle [--output FILE]

Writes one archive with the hub's status, refused requests, recent log, metrics, the cache's listing, and versions. It has names and addresses, but no object's content, no Secret and no token. Run it as root on the node.

${describeFlags(supportBundleFlags)}`;
}

export async function run(args: string[]): Promise<number> {
  const sharedWithHub = Object.keys(sharedFlags) as (keyof typeof sharedFlags)[];
  const settings = parseFlags("edgehub support-bundle", supportBundleFlags, args, { sharedWithHub });
  const path =
    settings.output || settings.o || `${FOLDER}-${new Date().toISOString().replace(/[-:]|\.\d+/g, "")}.tar.gz`;
  const files: { name: string; data: string }[] = [];
  const missing: string[] = [];
  const add = (name: string, text: string): void => void files.push({ name: `${FOLDER}/${name}`, data: redact(text) });
  const parts = Object.entries(partsOf(settings));
  for (const [index, result] of (await Promise.allSettled(parts.map(([, read]) => read()))).entries()) {
    const name = parts[index]?.[0] ?? "";
    if (result.status === "rejected") missing.push(`${name}: ${messageOf(result.reason)}\n`);
    else if (result.value) add(name, result.value);
  }
  if (missing.length > 0) add("missing.txt", missing.join(""));
  const archive = gzipSync(createTar(files, { attrs: { mode: "600", uid: 0, gid: 0 } }));
  if (path === "-") process.stdout.write(archive);
  else {
    await writeFile(path, archive, { flag: "wx" }).catch((error) => {
      throw new InputError(
        `${path} ${codeOf(error) === "EEXIST" ? "exists already" : `cannot be written (${codeOf(error)})`}`,
        "give another --output",
      );
    });
    process.stdout.write(`${path}\n`);
  }
  for (const line of missing) process.stderr.write(`edgehub: left out ${redact(line)}`);
  return 0;
}

/** By file name. A part that does not apply to this node gives nothing. */
function partsOf(settings: Settings<typeof supportBundleFlags>): Record<string, () => Promise<string | undefined>> {
  const hub = { host: settings["bind-address"], port: settings["serve-port"] };
  const report = fetchReport(hub);
  const get = (path: string): Promise<unknown> => report.then(() => requestHub(hub, { path, timeoutMs: TIMEOUT_MS }));
  return {
    "status.txt": async () => describeStatus(await report),
    "status.json": async () => safeJson(await report),
    "refused-requests.json": async () => safeJson((await report).refused ?? []),
    "pool.json": () => get("/v1/pool").then((pool) => (pool ? safeJson(pool) : undefined)),
    "metrics.txt": () => report.then(() => requestHubText(hub, { path: "/metrics", timeoutMs: TIMEOUT_MS })),
    async "hub.log"() {
      const { log, cause } = asObject(await get("/v1/log"));
      if (typeof log !== "string") throw new Error(asString(cause) || "the hub is of a release that keeps no log");
      return log;
    },
    // This also has the hub's earlier runs. Kubelet's log is left out, since it can quote a pod's environment.
    "hub-journal.log": () =>
      outputOf("journalctl", "--unit=edgehub", `--lines=${JOURNAL.lines}`, "--output=short-iso", "--quiet"),
    async "cache.json"() {
      const snapshot = await takeSnapshot(settings["disk-cache-path"], await readKeyFile(settings["cache-key-file"]));
      await snapshot.close();
      return safeJson({ ...listingOf(snapshot.views, snapshot.records), damage: snapshot.damage });
    },
    "versions.json": async () =>
      safeJson({
        time: new Date(),
        host: hostname(),
        uptimeSeconds: Math.round(uptime()),
        command: VERSION,
        hub: (await report.catch(() => undefined))?.version,
        node: process.version,
        kernel: `${release()} ${arch()}`,
        kubelet: await versionOf("kubelet"),
        containerd: await versionOf("containerd"),
        crio: await versionOf("crio"),
      }),
  };
}

/** Undefined if the program is not on this node. */
async function outputOf(program: string, ...args: string[]): Promise<string | undefined> {
  const run = promisify(execFile)(program, args, { timeout: TIMEOUT_MS, maxBuffer: JOURNAL.maxBytes });
  return run.then(
    ({ stdout }) => stdout,
    (error) => (codeOf(error) === "ENOENT" ? undefined : Promise.reject(error)),
  );
}

async function versionOf(program: string): Promise<string | undefined> {
  return (await outputOf(program, "--version").catch(messageOf))?.split("\n")[0];
}
