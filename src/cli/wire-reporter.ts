import type { Autonomy } from "../autonomy/node/autonomy.js";
import { nodeQuery, podsQuery, TYPES } from "../autonomy/node/needs.js";
import { KUBELET, OwnView } from "../autonomy/node/own-view.js";
import type { Cache } from "../cache/cache.js";
import { addressOf, dialTcp } from "../cloud/dial.js";
import { passProxy } from "../cloud/handshake.js";
import { certificatesIn } from "../cloud/pem.js";
import { proxyFor } from "../cloud/proxy-choice.js";
import { readTextFile } from "../cloud/text-file.js";
import { containerLister } from "../fleet/node/cri.js";
import { type PodFacts, readNode, readPod } from "../fleet/node/facts.js";
import { LinkHistory } from "../fleet/node/link-history.js";
import { type OwnStatus, observer } from "../fleet/node/observer.js";
import { Reporter } from "../fleet/node/reporter.js";
import { ResourceGauge } from "../fleet/node/resources.js";
import { RuntimeCheck } from "../fleet/node/runtime-check.js";
import type { Hub } from "./hub.js";
import type { FleetSettings } from "./wire-fleet.js";
import type { DialCollector, WiredRelay } from "./wire-relay.js";

/** One record, of fifty changes. */
const HISTORY_BOUNDS = { entries: 1, bytes: 64 * 1024 };

export async function wireReporter(
  hub: Hub,
  settings: FleetSettings,
  autonomy: Pick<Autonomy, "check">,
  relay: Pick<WiredRelay, "wayToCollector">,
): Promise<DialCollector | undefined> {
  const { nodeName, runtime, cloud, exclusions } = hub;
  const cacheOf = (type: typeof TYPES.Pod): Cache =>
    exclusions.hasClient(KUBELET) || exclusions.hasResource(type) ? hub.passing : hub.cache;
  const pods = new OwnView(cacheOf(TYPES.Pod), podsQuery(nodeName), readPod);
  const runtimeCheck = settings["cri-endpoint"] ? checkRuntime(hub, settings["cri-endpoint"], pods) : undefined;
  const address = settings["collector-addr"];
  if (!address) return undefined;

  runtime.start("fleet's pods", (signal) => pods.keepCurrent(signal));
  const gauge = new ResourceGauge(hub.cache.keeps ? settings["disk-cache-path"] : "/");
  void gauge.readDisk();
  const url = new URL(`https://${address}`);
  const dial = dialerOf(url, hub);
  const reporter = new Reporter({
    nodeName,
    cloud,
    host: addressOf(url).host,
    ca: await authorityReader(settings["collector-ca-file"]),
    credentials: hub.access.credentials,
    problems: runtime.problems,
    way: () => relay.wayToCollector() ?? { through: undefined, dial },
    observe: observer({
      section: <Name extends keyof OwnStatus>(name: Name) => hub.status.get(name)?.() as OwnStatus[Name],
      // Autonomy keeps this view current.
      node: new OwnView(cacheOf(TYPES.Node), nodeQuery(nodeName), readNode),
      history: await keepHistory(hub),
      poolName: settings["nodepool-name"],
      ...{ cloud, pods, gauge },
    }),
    check: async (signal) => void (await Promise.all([autonomy.check(signal), runtimeCheck?.check()])),
  });
  runtime.start("reporter", (signal) => reporter.run(signal));
  hub.status.set("collector", () => ({ address, ...reporter.state }));
  hub.metrics.gauge("edgehub_collector_connected", "Whether this hub reports to its collector.", () =>
    Number(reporter.state.state === "reporting"),
  );
  hub.metrics.counter(
    "edgehub_collector_bytes_total",
    "Bytes to and from the collector, with TLS.",
    () => reporter.bytes,
  );
  return dial;
}

function checkRuntime({ runtime, status, metrics }: Hub, socket: string, pods: OwnView<PodFacts>): RuntimeCheck {
  const check = new RuntimeCheck({ pods, listContainers: containerLister(socket), problems: runtime.problems });
  runtime.start("runtime check", (signal) => check.run(signal));
  status.set("runtime", () => check.state);
  metrics.gauge(
    "edgehub_runtime_differences",
    "Containers that do not run as the cached pods say.",
    () => check.state.differences.length,
  );
  return check;
}

/** Through the proxy that the API server is reached by, if there is one. */
function dialerOf(url: URL, { access }: Hub): DialCollector {
  const route = { url, proxy: proxyFor(url, access.proxyUrl, process.env), tlsServerName: undefined, dial: dialTcp };
  return async (signal) => {
    const tcp = await dialTcp(addressOf(route.proxy ?? url), signal);
    // The stream has heartbeats, so the kernel's probes would only add to its cost.
    tcp.setKeepAlive(false);
    return passProxy(tcp, route, signal, access.credentials.current().ca).catch((error) => {
      tcp.destroy();
      throw error;
    });
  };
}

async function keepHistory({ storage, cloud }: Hub): Promise<LinkHistory> {
  const history = new LinkHistory(storage.shelf("link-history-1", "essential", HISTORY_BOUNDS, false));
  await history.load();
  cloud.linkChanged.add((link) => void history.note(link));
  void history.note(cloud.link);
  return history;
}

/** A bad file stops the start. Later, the last good authority stays. */
async function authorityReader(file: string): Promise<() => Promise<string | undefined>> {
  let authority = await readAuthority(file);
  return async () => {
    authority = await readAuthority(file).catch(() => authority);
    return authority;
  };
}

async function readAuthority(file: string): Promise<string | undefined> {
  if (!file) return undefined;
  const text = await readTextFile(file, "the collector's authority", "give --collector-ca-file a readable PEM file");
  return certificatesIn({ text, origin: file });
}
