/** A pool that the controller runs, whose voters and generations change. */
import { expect, onTestFinished } from "vitest";
import { until } from "../../lab/index.js";
import {
  assignmentOf,
  fence,
  labelPool,
  type PoolSite,
  startPoolController,
  startPoolSite,
  untilPoolSettles,
} from "../../lab/managed-pool.js";
import type { LeaseFaults, LeaseModel } from "./model.js";

const POOL = "managed";
const SETTLE_MS = 180_000;

export async function startManagedPool(model: LeaseModel): Promise<LeaseFaults> {
  const { cp, history } = model;
  const controller = await startPoolController(cp);
  onTestFinished(() => controller.kill());
  let [members, nodesMade] = [[] as PoolSite[], 0];
  const add = async () => {
    const site = await startPoolSite(cp, `managed-${++nodesMade}`);
    onTestFinished(async ({ task }) => {
      if (task.result?.state === "fail") console.log(site.nodeName, site.hub.logs.slice(-6_000));
      await site.stop();
    });
    members.push(site);
    model.startPrograms(site);
    await labelPool(cp, POOL, site.nodeName);
    return site;
  };
  const settle = (not?: string) =>
    untilPoolSettles(
      cp,
      members.map(({ nodeName }) => nodeName),
      not,
      SETTLE_MS,
    );
  /** Puts a new node in the place of the leader's, which makes a new generation. */
  const replaceLeader = async (remove: (site: PoolSite) => Promise<unknown>) => {
    const { current } = await settle();
    const site = (await model.leader()).site as PoolSite;
    await history.newLife(async () => {
      await add();
      await remove(site);
      members = members.filter((other) => other !== site);
      await settle(current.id);
    });
    model.stopPrograms(site);
    await site.stop();
    await model.untilHome("site");
  };
  await model.nameLeases(true);
  await Promise.all([add(), add(), add()]);
  await until(async () => (await settle()).current.voters.length === 3, "three voters", SETTLE_MS);

  return {
    "the leader's hub restarts": () => model.keepsLeader((site) => site.hub.restart()),

    "the leader's machine dies and is fenced": () =>
      replaceLeader(async (site) => {
        model.restartProgram(site, "kill");
        await site.stop();
        await site.kubelet.reportNode(false);
        await fence(cp, site.nodeName);
      }),

    "the leader's node is removed while its hub cannot hear of it": () =>
      replaceLeader(async (site) => {
        const { current } = await assignmentOf(cp, site.nodeName);
        site.hub.signal("SIGSTOP");
        await site.link.cut();
        await labelPool(cp, null, site.nodeName);
        await model.hold(1.25);
        // It may still use the old etcd, so the others must stay there too.
        expect((await assignmentOf(cp, members.at(-1).nodeName)).current.id).toBe(current.id);
        site.hub.signal("SIGCONT");
        await model.hold(1.25);
        await site.link.restore();
      }),

    async "every voter is emptied"() {
      await history.newLife(async () => {
        await Promise.all(members.map(({ kubelet }) => kubelet.emptyEtcd()));
        for (const { kubelet } of members) kubelet.startEtcd();
        await model.untilHome("site");
        await settle();
      });
    },

    async "the setting is removed and put back"() {
      await model.nameLeases(false);
      await model.untilHome("cloud");
      await model.leader();
      await model.nameLeases(true);
      await model.untilHome("site");
    },
  };
}
