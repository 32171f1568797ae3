/** One node with two copies of each program, whose Leases move between the cloud, its own store and a pool. */
import { expect, onTestFinished } from "vitest";
import { poolFlags } from "../../coordinator/pool.js";
import { problemsOf } from "../../coordinator/support.js";
import { startEtcd, startSite } from "../../lab/index.js";
import type { LeaseFaults, LeaseModel } from "./model.js";

export async function startSingleNode(model: LeaseModel, command?: string): Promise<LeaseFaults> {
  const { cp, history } = model;
  const named = `--site-leases=${model.patterns}`;
  const args = [named, "--single-node-site"];
  await model.nameLeases(false);
  const site = await startSite(cp, { args, command });
  onTestFinished(() => site.stop());
  model.startPrograms(site);
  model.startPrograms({ ...site, nodeName: `${site.nodeName}-b` });
  const restart = (flags: string[]) => history.newLife(() => site.hub.restart({ args: flags }));
  /** The old leader still believes in its Lease when the hub is back. */
  const visit = async (home: "site" | "cloud", flags: string[]) => {
    await restart(flags);
    await model.untilHome(home);
    await model.leader();
    await restart(args);
    await model.untilHome("site");
  };
  return {
    "the hub restarts with no cloud": () =>
      model.keepsLeader(async () => {
        await site.goOffline();
        await restart(args);
        await model.leader();
        await site.goOnline();
      }),

    async "the hub is frozen"() {
      site.hub.signal("SIGSTOP");
      await model.hold();
      site.hub.signal("SIGCONT");
    },

    async "the leader releases its Lease, and the hub is killed"() {
      const { site: leader, belief } = await model.leader();
      model.restartProgram(leader, "release");
      while ((await model.leader()).belief === belief);
      await restart(args);
    },

    "the flags are removed and put back": () => visit("cloud", []),

    async "the node stops being a site by itself, and starts again"() {
      await restart([named]);
      await model.hold(1.25);
      expect(await model.statusAt(site)).toBe(503);
      expect(await problemsOf(site)).toContain("site-leases-no-site");
      await restart(args);
    },

    async "the node joins a pool and leaves it"() {
      const etcd = await startEtcd();
      onTestFinished(() => etcd.kill());
      await visit("site", [...args, ...poolFlags("shop", etcd.url)]);
      await etcd.kill();
    },
  };
}
