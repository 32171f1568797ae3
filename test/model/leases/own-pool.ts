/** Three machines, each with a hub and a voter of an etcd that the flags name, and the faults that strike them. */
import { expect, onTestFinished } from "vitest";
import { encodeJson, keyRootOf } from "../../../src/coordinator/etcd/keys.js";
import { poolFlags } from "../../coordinator/pool.js";
import { type Json, type Link, type Site, startLink, startSite, until } from "../../lab/index.js";
import { Elector, microTime, newLease } from "./clients.js";
import { EtcdCluster } from "./etcd-cluster.js";
import { NAMESPACE, seconds } from "./history.js";
import { type LeaseFaults, type LeaseModel, USUAL } from "./model.js";

const POOL = "shop";
const KEY_ROOT = keyRootOf("/registry", POOL);
/** Longer than a hub assumes for a Lease that it has never seen. */
const UNUSUALLY_LONG = { leaseSeconds: 30, renewDeadlineMs: 24_000, retryMs: 1_000, requestMs: 5_000 };

interface Machine {
  site: Site;
  args: string[];
  /** Its hub's way to each voter. */
  networks: Link[];
}

export async function startOwnPool(model: LeaseModel, command?: string): Promise<LeaseFaults> {
  const { cp, history, random } = model;
  const etcd = await EtcdCluster.start();
  onTestFinished(() => etcd.stop());
  const startMachine = async (index: number): Promise<Machine> => {
    const networks = await Promise.all(etcd.voters.map(({ port }) => startLink(port)));
    const urls = networks.map((_, step) => `http://127.0.0.1:${networks[(index + step) % 3].port}`);
    const args = poolFlags(POOL, urls.join());
    const site = await startSite(cp, { args, command });
    onTestFinished(async ({ task }) => {
      if (task.result?.state === "fail" && !command) console.log(site.nodeName, site.hub.logs.slice(-6_000));
      await Promise.all([site, ...networks].map((part) => part.stop()));
    });
    return { site, args, networks };
  };
  await model.nameLeases(true);
  const machines = await Promise.all([0, 1, 2].map(startMachine));
  const sites = machines.map(({ site }) => site);
  for (const site of sites) model.startPrograms(site);

  const otherThan = (site: Site) => random.pick(sites.filter((other) => other !== site));
  /** The networks between this machine and the others. */
  const around = (site: Site) => {
    const index = sites.indexOf(site);
    return machines.flatMap(({ networks }, from) => networks.filter((_, to) => (from === index) !== (to === index)));
  };
  const powerOff = async (site: Site) => {
    await Promise.all(around(site).map((network) => network.blackHole()));
    model.stopPrograms(site);
    await Promise.all([site.hub.kill(), etcd.voters[sites.indexOf(site)].kill()]);
  };
  const powerOn = async (site: Site) => {
    await Promise.all(around(site).map((network) => network.restore()));
    await Promise.all([site.hub.restart(), etcd.voters[sites.indexOf(site)].start()]);
    model.startPrograms(site);
  };
  /** The leader hears nothing during `loss`, so it believes in its Lease for as long as it can. */
  const behindLeadersBack = async (loss: () => Promise<unknown>) => {
    const { site } = await model.leader();
    site.hub.signal("SIGSTOP");
    await history.newLife(loss);
    await model.leader("quick", site);
    site.hub.signal("SIGCONT");
  };
  const callEtcd = async (path: string, body: Json) => {
    const answer = await etcd.voters[0].client.request("POST", `/v3/${path}`, { body });
    expect(answer.status, answer.text).toBe(200);
    return answer.json;
  };
  const removeKeys = (prefix: string) =>
    callEtcd("kv/deleterange", { key: btoa(`${prefix}/`), range_end: btoa(`${prefix}0`) });
  const untilWaitingFor = (site: Site, node: string, hint: string) =>
    until(async () => {
      const { problems, siteLeases } = await site.hub.status();
      const { message = "", cure = "" } = problems.find(({ code }) => code === "site-leases-waiting") ?? {};
      return siteLeases.waitingFor.includes(node) && message.includes(node) && cure.includes(hint);
    }, `${site.nodeName} to name ${node}`);

  return {
    "the leader's hub restarts": () => model.keepsLeader((site) => site.hub.restart()),

    "another machine, whose voter leads etcd, loses power": () =>
      model.keepsLeader(async (site) => {
        const other = otherThan(site);
        await etcd.makeLeader(sites.indexOf(other));
        await powerOff(other);
        await model.leader("usual");
        await powerOn(other);
      }),

    async "the leader's machine, whose voter leads etcd, loses power"() {
      const { site } = await model.leader("usual");
      await etcd.makeLeader(sites.indexOf(site));
      const lostAt = performance.now();
      await powerOff(site);
      const tookMs = (await model.leader("usual", site)).belief.from - lostAt;
      model.note(`a standby led after ${seconds(tookMs)}`);
      if (tookMs > (USUAL.leaseSeconds + 10) * 1000) model.failures.push(`a standby took ${seconds(tookMs)}`);
      await powerOn(site);
    },

    async "the leader's machine is split from the others"() {
      const { site } = await model.leader();
      etcd.isolate(sites.indexOf(site));
      await Promise.all(around(site).map((network) => network.blackHole()));
      const status = await model.statusAt(site);
      if (status !== 503) model.failures.push(`the minority answered ${status}`);
      await model.leader("quick", site);
      etcd.isolate(undefined);
      await Promise.all(around(site).map((network) => network.restore()));
    },

    async "the leader's hub is frozen"() {
      const { site } = await model.leader();
      site.hub.signal("SIGSTOP");
      await model.hold();
      site.hub.signal("SIGCONT");
    },

    async "two voters are frozen"() {
      const spared = random.pick(etcd.voters);
      for (const voter of etcd.voters) if (voter !== spared) voter.signal("SIGSTOP");
      await model.hold();
      for (const voter of etcd.voters) voter.signal("SIGCONT");
    },

    async "the leader releases its Lease or is killed, three times"() {
      for (let count = 0; count < 3; count++)
        model.restartProgram((await model.leader()).site, random.pick(["release", "kill"]));
    },

    "etcd is emptied": () => behindLeadersBack(() => etcd.restore()),

    "the Leases' keys are deleted": () =>
      behindLeadersBack(() => removeKeys(KEY_ROOT + random.pick(["site-leases", "site-leases/v1/leases"]))),

    async "etcd is restored to before the last change of holder"() {
      const { site } = await model.leader();
      const snapshot = etcd.snapshot();
      model.restartProgram(site, "release");
      model.stopPrograms(site);
      await model.leader("quick", site);
      await behindLeadersBack(async () => {
        await Promise.all([etcd.restore(snapshot), random.oneIn(2) && site.hub.restart()]);
        model.startPrograms(site);
      });
    },

    async "etcd's answers reach a hub too late to lead by"() {
      const [{ site, networks }, lease] = [random.pick(machines), model.leases.spare];
      const renew = async (timeoutMs: number) => {
        const { status, json } = (await history.send(sites[0].hub, "GET", lease, timeoutMs)) ?? {};
        const spec = { holderIdentity: "spare", leaseDurationSeconds: 2, renewTime: microTime() };
        const [method, body] = status === 200 ? ["PUT" as const, json] : ["POST" as const, newLease(lease, {})];
        return history.send(site.hub, method, lease, timeoutMs, { ...body, spec });
      };
      await until(async () => (await renew(5_000))?.status === 200, "a renewal", 60_000);
      for (const network of networks) network.slow({ delayMs: 550 });
      const late = await renew(15_000);
      for (const network of networks) network.slow({});
      if (late?.status !== 503) model.failures.push(`a late write got ${late?.status}`);
    },

    async "a Lease that has a leader in the cloud is named"() {
      const lease = `${model.leases.spare}-${model.story.length}`;
      const [first, second] = [new AbortController(), new AbortController()];
      const [site, rival] = [sites[0], otherThan(sites[0])];
      void new Elector(history, site.hub, lease, "first", UNUSUALLY_LONG, random).run(first.signal);
      await until(() => history.leaders(lease).length > 0, "a leader in the cloud");
      void new Elector(history, rival.hub, lease, "second", UNUSUALLY_LONG, random).run(second.signal);
      first.abort("cut");
      await model.nameLeases(true, `${NAMESPACE}/${lease}`);
      const hasMoved = () =>
        history.operations.some((each) => each.lease === lease && each.isAtSite && each.status === 201);
      await until(hasMoved, "a leader at the site", 90_000).finally(() => second.abort("kill"));
    },

    async "the setting is removed and put back"() {
      model.restartProgram((await model.leader()).site, "cut");
      await model.nameLeases(false);
      await model.untilHome("cloud");
      await model.leader();
      await model.nameLeases(true);
      await model.untilHome("site");
    },

    async "the setting is removed while the leader's hub cannot hear of it"() {
      const { site } = await model.leader();
      await site.goOffline();
      await model.nameLeases(false);
      await model.hold(1.25);
      await site.goOnline();
      await model.untilHome("cloud");
      await model.nameLeases(true);
      await model.untilHome("site");
    },

    async "one hub alone names the Leases, by flag, while the cloud's leader cannot reach etcd"() {
      await model.nameLeases(false);
      await model.untilHome("cloud");
      const { site } = await model.leader();
      const [first, { networks }] = [otherThan(site), machines[sites.indexOf(site)]];
      const { args } = machines[sites.indexOf(first)];
      await Promise.all(networks.map((network) => network.cut()));
      await first.hub.restart({ args: [...args, `--site-leases=${model.patterns}`] });
      await model.hold(1.25);
      await model.hold(1.25);
      if (!command) await untilWaitingFor(first, site.nodeName, "kubectl taint");
      await Promise.all(networks.map((network) => network.restore()));
      await model.untilHome("site", [first]);
      await model.nameLeases(true);
      await model.untilHome("site");
      await first.hub.restart({ args });
    },

    async "with no cloud, all lose power, etcd is emptied, and one machine stays off"() {
      await model.untilHome("site");
      await Promise.all(sites.map((site) => site.goOffline()));
      const dead = random.pick(sites);
      await history.newLife(async () => {
        await Promise.all(sites.map(powerOff));
        await etcd.restore();
        await etcd.voters[sites.indexOf(dead)].kill();
        await Promise.all(sites.filter((site) => site !== dead).map(powerOn));
      });
      await model.leader();
      await powerOn(dead);
      await Promise.all(sites.map((site) => site.goOnline()));
    },

    async "a member joins, dies, holds up a move, and is fenced"() {
      let added: Site;
      await model.keepsLeader(async () => {
        added = (await startMachine(3)).site;
        model.startPrograms(added);
        await model.untilHome("site", [added]);
      });
      model.stopPrograms(added);
      await added.hub.kill();
      await model.nameLeases(false);
      await untilWaitingFor(sites[0], added.nodeName, "out-of-service");
      const taints = [{ key: "node.kubernetes.io/out-of-service", effect: "NoSchedule" }];
      await cp.admin.patch(`/api/v1/nodes/${added.nodeName}`, { spec: { taints } });
      await model.untilHome("cloud");
      await model.nameLeases(true);
      await model.untilHome("site");
    },

    async "a member is rolled back to a release without site Leases"() {
      const site = otherThan((await model.leader()).site);
      const [rest, key] = [sites.filter((other) => other !== site), `${KEY_ROOT}state/members/${site.nodeName}`];
      await site.hub.stop();
      // This is the key of release 0.1.0.
      const member = { node: site.nodeName, session: "1", link: "online", since: "", wants: [], damaged: [] };
      await callEtcd("kv/put", { key: btoa(key), value: encodeJson(key, member).toString("base64") });
      for (const other of rest) await untilWaitingFor(other, site.nodeName, "upgrade");
      await model.hold(1.25);
      for (const other of rest) expect(await model.statusAt(other)).toBe(503);
      await site.hub.restart();
      await model.untilHome("site");
    },
  };
}
