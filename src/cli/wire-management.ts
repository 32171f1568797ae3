import { createServer } from "node:http";
import type { CacheTotals } from "../cache/catalog.js";
import { type Address, listen } from "../proxy/listener.js";
import { jsonReply, serveManagement } from "../proxy/management.js";
import type { Hub } from "./hub.js";
import { describeRole } from "./role-metrics.js";
import { VERSION } from "./version.js";

export function statusOf(hub: Pick<Hub, "status">): Record<string, unknown> {
  return Object.fromEntries([...hub.status].map(([section, read]) => [section, read()]));
}

/** The core's part of the status and the metrics. Features add theirs after it. */
export function describeCore(hub: Hub): void {
  const { status, metrics, cloud, cache, storage } = hub;
  const { problems } = hub.runtime;
  const kept = (): CacheTotals => (cache.keeps ? cache.catalog.totals() : { views: 0, objects: 0, bytes: 0 });
  status.set("node", () => hub.nodeName);
  status.set("version", () => VERSION);
  status.set("cloud", () => {
    const { link } = cloud;
    // The first verdict takes a moment, and until then the cloud has not been reached.
    return {
      ...link,
      ...(link.state === "connecting" && { state: "offline", cause: "connecting" }),
      servers: cloud.servers(),
    };
  });
  status.set("cache", kept);
  status.set("problems", () => problems.list());

  describeRole(metrics, problems, "hub");
  metrics.gauge("edgehub_cache_views", "Views in the cache.", () => kept().views);
  metrics.gauge("edgehub_cache_objects", "Objects in the cache.", () => kept().objects);
  metrics.gauge("edgehub_cache_bytes", "Bytes of objects in the cache.", () => kept().bytes);
  metrics.gauge(
    "edgehub_cache_failed_keys",
    "Records that the disk lacks after a fault.",
    () => storage.failedKeys.list().length,
  );
  metrics.gauge("edgehub_mirrors", "Views that an upstream watch keeps current.", () =>
    [...new Set([cache, hub.passing])].reduce((sum, each) => sum + each.upstreamWatches, 0),
  );
}

/** Opened after kubelet's port, so that an answer here means that one answers too. */
export async function openManagement(hub: Hub, address: Address): Promise<void> {
  const { routes, metrics } = hub;
  routes.set("GET /v1/healthz", () => ({ body: "OK" }));
  routes.set("GET /v1/readyz", () => ({ body: "OK" }));
  routes.set("GET /v1/status", () => jsonReply(statusOf(hub)));
  routes.set("GET /metrics", async () => ({ contentType: metrics.registry.contentType, body: await metrics.text() }));
  const listener = await listen(createServer(), address, {
    request: (message, response) => void serveManagement(routes, message, response),
  });
  hub.runtime.beforeStop(() => listener.close());
}
