import { expect } from "vitest";
import { type ControlPlane, restartApiServerSlowly, type Site, throttle, until } from "../lab/index.js";
import { LARGE_LIST } from "./collection.js";
import type { Faults } from "./faults.js";
import type { Kubelet } from "./kubelet.js";

const KUBERNETES_SERVICE = "/api/v1/namespaces/default/services/kubernetes";

/** The hub checks the cluster each time the link returns. */
async function reconnect(site: Site): Promise<void> {
  await site.goOffline();
  await site.goOnline();
}

/** Afterwards the bytes that were held back arrive late, or never. */
function stall(direction: "up" | "down"): Faults[string] {
  return async ({ site: { link }, random, meanwhile }) => {
    await link.stallOneWay(direction);
    await meanwhile();
    await (random.oneIn(2) ? link.restore() : link.restoreNewConnectionsOnly());
  };
}

/** Ordinary events in the cloud, after which a reboot must still find all it needs, and links that stay bad. */
export function nodeFaults(cp: ControlPlane, kubelet: Kubelet): Faults {
  return {
    async "an API server that answers 403 while it starts"({ site, interruptCloud, checkOffline, meanwhile }) {
      await interruptCloud(async () => {
        const start = await restartApiServerSlowly(cp);
        try {
          const { bytesDown } = site.link;
          await until(() => site.link.bytesDown > bytesDown, "the hub to reach the starting server");
          // The hub may count such a server as up or as down.
          await site.hub.waitForLink("online", 3_000).catch(() => {});
          await kubelet.readAgain();
          await checkOffline();
        } finally {
          await start.release();
        }
      });
      await meanwhile();
    },

    async "429 to every request"({ site, meanwhile, checkOffline }) {
      await site.hub.waitForLink("online");
      const storm = await throttle(cp);
      try {
        expect(await kubelet.readAgain()).toContain(429);
        await reconnect(site);
        await Promise.all([meanwhile(), kubelet.readAgain()]);
        await checkOffline();
      } finally {
        await storm.release();
      }
    },

    async "429 to lists of Services"({ site, meanwhile }) {
      const storm = await throttle(cp, { verbs: ["list"], resources: ["services"] });
      try {
        await reconnect(site);
        expect(await kubelet.readAgain(), "the cloud throttles none of kubelet's requests").not.toContain(429);
        await meanwhile();
      } finally {
        await storm.release();
      }
    },

    async "the Service default/kubernetes made again"({ site, meanwhile, checkOffline, converge }) {
      await cp.admin.delete(KUBERNETES_SERVICE);
      await meanwhile();
      await until(() => cp.admin.get(KUBERNETES_SERVICE), "the API server to make its Service again");
      await reconnect(site);
      await kubelet.work();
      await converge();
      await checkOffline();
    },

    async "the Node made again"({ site, meanwhile, checkOffline }) {
      await kubelet.deleteNode();
      await reconnect(site);
      await meanwhile();
      await kubelet.register();
      await reconnect(site);
      await kubelet.work();
      await checkOffline();
    },

    async "a compaction, then a link that drops connections by bytes"({ site, meanwhile, compact, converge }) {
      await site.link.cut();
      await meanwhile();
      await compact();
      await site.link.restore();
      site.link.dropConnectionsAfter(LARGE_LIST.leastBytes * 0.8);
      await converge();
      await site.link.restore();
    },

    "a stall towards the cloud": stall("up"),
    "a stall towards the node": stall("down"),

    async "a cut, then a round trip of 3.5 s"({ site, meanwhile, converge }) {
      await site.goOffline();
      await meanwhile();
      await site.link.restore();
      site.link.slow({ delayMs: 1_750 });
      await converge();
      await site.link.restore();
    },
  };
}
