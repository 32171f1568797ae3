/**
 * - `monitor.ts`: decides when to probe whom, and publishes the result. It is loaded only in a pool.
 * - `known-peers.ts`: the peers and their addresses, also after a reboot.
 * - `probe.ts` and `peer-state.ts`: one round of probes, and what the rounds say about a peer.
 * - `site-endpoints.ts` and `removal.ts`: the peers' endpoints, and the edit that leaves them out.
 */
import { Emitter } from "../base/index.js";
import { coordinator } from "../coordinator/index.js";
import { overlay } from "../overlay/index.js";
import type { Feature, Hub } from "../proxy/index.js";
import type { deadPeerFlags } from "./flags.js";
import type { Monitor } from "./monitor.js";

export async function create(hub: Hub<typeof deadPeerFlags>): Promise<Feature> {
  const { site } = hub.use(coordinator);
  const changed = new Emitter();
  let monitor: Monitor | undefined;
  // The sources exist outside a pool too, because a client may hold an object from before the hub left one.
  const endpoints = hub.use(overlay).addForEndpoints({
    name: "dead-peers",
    isActive: () => monitor?.removal !== undefined,
    alter: (item, representation, layout) => monitor?.removal?.apply(item, representation, layout) ?? item,
    changed,
  });
  hub.metrics.gauge(
    "edgehub_dead_peers",
    "Peers whose endpoints this hub leaves out of their Services.",
    () => monitor?.removal?.nodes.size ?? 0,
  );
  if (!hub.settings["enable-service-overlay"] || !hub.cache.isPersistent) return {};

  const open = async (): Promise<Monitor> => (await import("./monitor.js")).Monitor.open(hub, endpoints, changed);
  // A restarted hub must not serve a dead peer's endpoints again, so this comes before the ports open.
  if (site.pool) monitor = await open();
  return {
    status: { deadPeers: () => site.pool && monitor?.status },
    tasks: {
      async "dead peers"(signal) {
        while (!site.pool && !signal.aborted) await site.changed.next(signal);
        if (signal.aborted) return;
        monitor ??= await open();
        await monitor.run(signal);
      },
    },
  };
}
