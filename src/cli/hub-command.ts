/** `edgehub`: builds the hub's parts and joins them. */
import { createServer } from "node:http";
import { InputError } from "../base/errors.js";
import { identifyOnPlainPort } from "../identity/plain-port.js";
import { Exclusions } from "../proxy/exclusions.js";
import { Metrics } from "../proxy/metrics.js";
import { coreFlags } from "./core-flags.js";
import { describeFlags, parseFlags } from "./flags.js";
import type { Hub } from "./hub.js";
import { Runtime } from "./runtime.js";
import { VERSION } from "./version.js";
import { wireCache } from "./wire-cache.js";
import { accessByKubeconfig, wireCloud } from "./wire-cloud.js";
import { describeCore, openManagement } from "./wire-management.js";
import { SHELF_BOUNDS, wireProxy } from "./wire-proxy.js";

export const hubFlags = {
  ...coreFlags,
};

export function help(): string {
  return `Usage: edgehub --kubeconfig FILE --node-name NAME [flags]

Runs between kubelet and the API server. It keeps what the node reads, and answers from there when the link drops.

${describeFlags(hubFlags)}  --version, --help
`;
}

export async function run(args: string[]): Promise<number> {
  const settings = parseFlags("edgehub", hubFlags, args);
  const nodeName = settings["node-name"];
  if (!nodeName)
    throw new InputError("--node-name is missing", "give this node's name in the cluster, or see edgehub --help");
  const runtime = new Runtime(settings["log-level"]);
  const metrics = new Metrics();
  const access = await accessByKubeconfig(runtime, settings.kubeconfig, settings["server-addr"]);
  const cloud = wireCloud(runtime, metrics, access, settings["lb-mode"]);

  const passing = await wireCache(runtime, cloud);
  const disk = {
    cachePath: settings["disk-cache-path"],
    rootDir: settings["root-dir"],
    maxBytes: settings["max-cache-size"],
  };
  const { cache, storage } = settings["working-mode"] === "edge" ? await wireCache(runtime, cloud, disk) : passing;
  const exclusions = new Exclusions(settings["no-cache-resources"], settings["no-cache-clients"]);
  const tokens = storage.shelf("tokens", "essential", SHELF_BOUNDS.tokens);
  await exclusions.purge(cache.catalog, tokens);

  const joints = { lenses: [], hooks: [], routes: new Map(), status: new Map() };
  const hub: Hub = { nodeName, runtime, metrics, access, cloud, cache, storage, tokens, ...joints };
  describeCore(hub, [...new Set([cache, passing.cache])]);

  const openPort = wireProxy(hub, passing.cache, exclusions, { share: () => undefined, sharedOwner: () => undefined });
  const plain = { host: settings["bind-proxy-address"], port: settings["proxy-port"] };
  await openPort(
    createServer(),
    { ...plain, hostFlag: "--bind-proxy-address", portFlag: "--proxy-port" },
    identifyOnPlainPort,
  );
  const management = { host: settings["bind-address"], port: settings["serve-port"] };
  await openManagement(hub, { ...management, hostFlag: "--bind-address", portFlag: "--serve-port" });

  runtime.log.info({ version: VERSION, node: nodeName, proxyPort: plain.port, servePort: management.port }, "started");
  await runtime.serve();
  await storage.close();
  return 0;
}
