/** The ways in which a link or a cloud fails. Each fault shows that it struck, and mends what it broke. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { type ControlPlane, type Site, until } from "../lab/index.js";
import type { Destination } from "../lab/link.js";
import type { Scene } from "../model/faults.js";
import type { Random } from "../model/random.js";
import type { Bystander } from "./link-bystander.js";
import { type Impostor, PORTALS, startGrudgingFront, startPortal } from "./link-impostors.js";

export interface Stage extends Scene {
  cp: ControlPlane;
  random: Random;
  kubelet: Bystander;
}

export type LinkFaults = Record<string, (stage: Stage) => Promise<void>>;

/** Counts the answers with this outcome that kubelet gets from now on. */
function tally({ outcomes }: Bystander, outcome: string): () => number {
  const before = outcomes[outcome] ?? 0;
  return () => (outcomes[outcome] ?? 0) - before;
}

/** Keeps kubelet at work for as long as `other` lasts, and until it has had an answer with this outcome. */
export async function workThrough(kubelet: Bystander, other: Promise<unknown>, outcome: string): Promise<void> {
  const count = tally(kubelet, outcome);
  let isOver = false;
  const work = async () => {
    for (let extra = 0; !isOver || count() === 0; extra += Number(isOver)) {
      if (extra > 20) throw new Error(`Kubelet never got "${outcome}", so the fault did not strike`);
      await kubelet.work();
      await sleep(200);
    }
  };
  await Promise.all([
    work(),
    other.finally(() => {
      isOver = true;
    }),
  ]);
}

async function resetConnections({ link, gateway }: Site): Promise<void> {
  for (const each of gateway ? [gateway.uplink, link] : [link]) {
    await each.cut();
    await each.restore();
  }
}

/** The impostor answers at all of `places`. */
async function behind(site: Site, places: Destination[], impostor: Impostor, work: () => Promise<void>): Promise<void> {
  const ports = places.map(({ targetPort }) => targetPort);
  try {
    for (const place of places) place.targetPort = impostor.port;
    await resetConnections(site);
    await until(() => impostor.visits > 0, "the hub to reach the impostor");
    await work();
  } finally {
    for (const [index, place] of places.entries()) place.targetPort = ports[index];
    await resetConnections(site);
    impostor.stop();
  }
}

function grudging(code: 429 | 500, outcome: string): LinkFaults[string] {
  return async ({ cp, site, random, kubelet, meanwhile }) => {
    // Probes pass, so the hub stays online. At first all else is refused, and then one request in two.
    let oneIn = 1;
    const refuses = (path: string) => path !== "/readyz" && random.oneIn(oneIn);
    const apiServer = site.gateway ? [site.link, site.gateway.uplink] : [site.link];
    await behind(site, apiServer, await startGrudgingFront(cp, site.direct.target, code, refuses), async () => {
      await site.hub.waitForLink("online");
      await workThrough(kubelet, meanwhile(), outcome);
      oneIn = 2;
      await workThrough(kubelet, meanwhile(), "200 cloud");
    });
  };
}

export const LINK_FAULTS: LinkFaults = {
  async "64 kbit/s with 600 ms each way"({ site, kubelet, meanwhile }) {
    await site.hub.waitForLink("online");
    const { since } = (await site.hub.status()).cloud;
    site.link.slow({ bytesPerSecond: 8_000, delayMs: 600 });
    await workThrough(kubelet, meanwhile(), "200 cloud");
    expect((await site.hub.status()).cloud, "a slow link is up").toMatchObject({ state: "online", since });
    await site.link.restore();
  },

  async "a link that flaps"({ site: { link }, random, kubelet, meanwhile }) {
    const flaps = Array.from({ length: 4 }, (_, index) => ({
      fail: index === 0 || random.oneIn(2) ? () => link.cut() : () => link.blackHole(),
      repair: random.oneIn(2) ? () => link.restore() : () => link.restoreNewConnectionsOnly(),
      downMs: 300 + random.below(3_000),
      upMs: 100 + random.below(3_000),
    }));
    const flap = async () => {
      for (const { fail, repair, downMs, upMs } of flaps) {
        await fail();
        await Promise.all([sleep(downMs).then(repair), meanwhile()]);
        await sleep(upMs);
      }
    };
    await workThrough(kubelet, flap(), "200 cache");
  },

  async "F26: answers above 4 KB stall"({ site, kubelet, meanwhile }) {
    await site.hub.waitForLink("online");
    site.link.stallAnswersAbove(4_096);
    await workThrough(kubelet, meanwhile(), "200 cache");
    await site.link.restoreNewConnectionsOnly();
  },

  async "a captive portal"({ cp, site, random, kubelet, meanwhile }) {
    const kinds = random.deal(PORTALS);
    for (const _ of PORTALS) {
      await site.hub.waitForLink("online");
      await behind(site, site.link.destinations, await startPortal(cp, kinds.next().value), async () => {
        await workThrough(kubelet, meanwhile(), "200 cache");
        await site.hub.waitForLink("offline");
      });
    }
  },

  "a cloud that answers 429": grudging(429, "429 cloud"),
  "a cloud that answers 500": grudging(500, "200 cache"),
};

/** These strike every client of the cloud. */
export const CLOUD_FAULTS: LinkFaults = {
  async "an API server that restarts"({ cp, kubelet, interruptCloud, meanwhile }) {
    await workThrough(kubelet, interruptCloud(() => cp.restartApiServer()).then(meanwhile), "200 cache");
  },

  async "an API server that loses its etcd"({ cp, site, kubelet, interruptCloud, meanwhile }) {
    await interruptCloud(async () => {
      await cp.etcd.kill();
      await workThrough(kubelet, site.hub.waitForLink("offline", 60_000), "200 cache");
      await cp.etcd.start();
      await workThrough(kubelet, site.hub.waitForLink("online", 60_000), "200 cloud");
    });
    await meanwhile();
  },
};
