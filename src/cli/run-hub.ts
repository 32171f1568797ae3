/** Builds the hub's parts and joins them. */
import { createServer } from "node:http";
import { listGrew } from "../cache/answers.js";
import { TokenStore } from "../cache/token-store.js";
import { RejectionsNoticed } from "../identity/rejections.js";
import { Exclusions } from "../proxy/exclusions.js";
import type { Address } from "../proxy/listener.js";
import { Metrics } from "../proxy/metrics.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { hubFlags } from "./hub-flags.js";
import { checkPoolSettings } from "./pool-flags.js";
import { Runtime } from "./runtime.js";
import { notifySystemd } from "./systemd-notify.js";
import { compileForLargeCache, compileWhenNeeded } from "./v8-settings.js";
import { VERSION } from "./version.js";
import { wireAutonomy } from "./wire-autonomy.js";
import { wireCache } from "./wire-cache.js";
import { nodeAccess, wirePodPort } from "./wire-certificates.js";
import { wireCloud } from "./wire-cloud.js";
import { wireEncryption } from "./wire-encryption.js";
import { wireFilters } from "./wire-filters.js";
import { wireFleet } from "./wire-fleet.js";
import { wireIdentity } from "./wire-identity.js";
import { wireLimits } from "./wire-limits.js";
import { describeCore, openManagement } from "./wire-management.js";
import { wireOperations } from "./wire-operations.js";
import { wireOverlay } from "./wire-overlay.js";
import { SHELF_BOUNDS, wireProxy } from "./wire-proxy.js";
import { wireRelay } from "./wire-relay.js";
import { wireYurtHub } from "./wire-yurthub.js";

export interface HubStart {
  settings: Settings<typeof hubFlags>;
  /** The flags of YurtHub's that have no meaning here, and why. */
  ignored: Map<string, string>;
  plainPort: Address;
}

/** Resolves when the hub has stopped. */
export async function runHub({ settings, ignored, plainPort }: HubStart): Promise<void> {
  const nodeName = settings["node-name"];
  const runtime = new Runtime(settings["log-level"]);
  const metrics = new Metrics();
  const access = await nodeAccess(runtime, settings);
  const ownLink = wireCloud(runtime, metrics, access, settings["lb-mode"]);
  checkPoolSettings(settings);
  const pooling = settings["enable-coordinator"] ? await import("./wire-pool.js") : undefined;
  const site = await pooling?.wirePool(runtime, settings, ownLink);
  const relay = await wireRelay({ runtime, metrics, access, ownLink, pool: site?.pool }, settings);
  const cloud = new RejectionsNoticed(relay.cloud);

  await compileForLargeCache(settings["disk-cache-path"]);
  const encryption = await wireEncryption(runtime, settings);
  const passing = await wireCache(runtime, cloud);
  const disk = {
    cachePath: settings["disk-cache-path"],
    rootDir: settings["root-dir"],
    maxBytes: settings["max-cache-size"],
    wrapStore: encryption.wrapStore,
  };
  const { cache, storage } =
    settings["working-mode"] === "edge" ? await wireCache(runtime, cloud, disk, site?.wrapSource) : passing;
  const exclusions = new Exclusions(settings["no-cache-resources"], settings["no-cache-clients"]);
  // Pods outlive a restore of the cloud, so autonomy decides which tokens a reset takes.
  const tokens = new TokenStore(storage.shelf("tokens", "essential", SHELF_BOUNDS.tokens, false));
  await exclusions.purge(cache.catalog, tokens.shelf);

  const joints = { lenses: [], hooks: [], routes: new Map(), status: new Map() };
  const hub: Hub = {
    nodeName,
    runtime,
    metrics,
    access,
    cloud,
    cache,
    passing: passing.cache,
    storage,
    exclusions,
    tokens,
    ...joints,
  };
  describeCore(hub);
  runtime.start("compilers", (signal) =>
    compileWhenNeeded({ cache, listGrew, answers: () => metrics.answers }, signal),
  );
  wireOperations(hub, encryption);

  const around = await wireYurtHub(hub, settings, { ignored, link: ownLink, pool: site?.pool });
  const identity = wireIdentity(hub, settings, cloud.tokenRejected);
  const openPort = wireProxy(hub, identity.sharing, wireLimits(hub, settings), around);
  const podPort = await wirePodPort(hub, settings, openPort, identity.secure);
  await wireOverlay(hub, settings, site);
  await wireFilters(hub, settings, podPort);
  const dialCollector = await wireFleet(hub, settings, wireAutonomy(hub), relay);
  const relayAddress = await relay.join(hub, podPort, dialCollector);
  site?.join(hub, identity, relayAddress);

  await openPort(createServer(), plainPort, identity.plain);
  const management = { host: settings["bind-address"], port: settings["serve-port"] };
  await openManagement(hub, { ...management, hostFlag: "--bind-address", portFlag: "--serve-port" });

  runtime.log.info(
    { version: VERSION, node: nodeName, proxyPort: plainPort.port, servePort: management.port },
    "started",
  );
  notifySystemd(runtime);
  await runtime.serve();
  await storage.close();
}
