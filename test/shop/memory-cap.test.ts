/** It needs root for its cgroup, and no kubelet: what the kernel kills here it would kill on a node. */
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { outcome, usePodCloud } from "../auth/setup.js";
import { Bystander } from "../faults/link-bystander.js";
import { configMap, namespace, until } from "../lab/index.js";
import { CgroupSubtree } from "../lab/node/cgroups.js";
import { inLanes } from "../proxy/limits/bad-clients.js";
import { Greedy, statuses } from "../proxy/limits/greedy.js";

const MIB = 1024 * 1024;
/** What YurtHub's manifest allows it. */
const CAP_BYTES = 300 * MIB;
const BULKY = "/api/v1/namespaces/bulky/configmaps";
const SMALL = "/api/v1/namespaces/default/configmaps";
const REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews";

const cloud = usePodCloud();

test("F24: under a memory cap of 300 MiB, a greedy pod neither starves kubelet nor pushes out what others read", async (context) => {
  const { cp } = cloud;
  await cp.admin.create(namespace("bulky"));
  for (let index = 0; index < 6; index++) {
    const data = { noise: randomBytes(1_000).toString("hex").repeat(450) };
    await cp.admin.create(configMap(`bulky-${index}`, data, { namespace: "bulky" }));
  }
  await cp.admin.create(configMap("modest"));
  const [token, modestToken] = [await cloud.token("greedy"), await cloud.token("modest")];
  await cloud.grant("greedy", { resources: ["configmaps"], verbs: ["list", "get", "watch"] });
  await cloud.grant("modest", { resources: ["configmaps"], verbs: ["list"] });

  const cgroup = new CgroupSubtree();
  context.onTestFinished(() => cgroup.remove());
  cgroup.limitMemory(CAP_BYTES);
  const site = await cloud.site(context, ["--max-cache-size", "32Mi"]);
  const { hub } = site;
  await hub.restart({ prelude: cgroup.enter("system") });
  await hub.waitForLink("online");
  const kubelet = await Bystander.start(cp, site);
  const modest = site.as(modestToken);
  expect(await outcome(modest, SMALL)).toBe("200 cloud");

  const pod = new Greedy({ port: hub.ports.secure, ca: cp.ca.cert, token });
  context.onTestFinished(() => pod.leave());
  const hits = (limit: string) => hub.metric("edgehub_limit_hits_total", { limit });
  const mebibytes = (field: string) =>
    Math.round(Number(RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${hub.pid}/status`, "utf8"))?.[1]) / 1024);

  /** Kubelet and the modest pod work on while `habit` takes the hub to one of `limits`. */
  async function endure(name: string, limits: string[], habit: () => Promise<unknown>): Promise<void> {
    const total = async () => (await Promise.all(limits.map(hits))).reduce((sum, count) => sum + count, 0);
    const before = await total();
    let isOver = false;
    const work = async () => {
      for (let last = false; !last; await sleep(100)) {
        last = isOver;
        await kubelet.work();
        expect(await outcome(modest, SMALL), name).toMatch(/^200/);
      }
    };
    const misbehave = async () => {
      await habit();
      if (limits.length > 0) await until(async () => (await total()) > before, `${name} to meet a limit`, 60_000);
      isOver = true;
    };
    await Promise.all([work(), misbehave()]).finally(() => {
      isOver = true;
      expect(hub.running, `the hub lives through ${name}`).toBe(true);
    });
    console.log(`${name}: ${mebibytes("VmRSS")} MiB, at most ${mebibytes("VmHWM")} so far`);
    pod.leave();
    await until(async () => (await outcome(site.as(token), `${SMALL}/modest`)) !== "429 cache", "room for the pod");
  }

  await endure("filling the cache", [], () =>
    inLanes(12, 2, (index) => outcome(site.as(token), `${BULKY}?labelSelector=!n${index}`)),
  );
  await endure("unread lists", ["memory", "unread"], () => pod.sendDeaf(100, pod.head(BULKY)));
  await endure("unread streams", ["unread"], () => pod.sendDeaf(400, pod.head(`${BULKY}?resourceVersion=0&unknown=1`)));
  await endure("unread watches", ["unread"], () =>
    pod.sendDeaf(1_000, pod.head(`${BULKY}?watch=true&resourceVersion=0`)),
  );
  await endure("unfinished uploads", ["memory"], () => {
    const head = pod.head(REVIEWS, "POST", `Content-Type: application/json\r\nContent-Length: ${MIB + 1}\r\n`);
    return pod.sendDeaf(600, head, Buffer.alloc(MIB, " "));
  });
  await endure("unfinished headers", ["strangers"], () => pod.sendDeaf(2_000, `GET /${"x".repeat(30_000)}`));
  await site.goOffline();
  await endure("unread lists from the cache", ["unread"], () => pod.sendDeaf(600, pod.head(BULKY)));
  await site.goOnline();
  await endure("watches with a view each", ["mirrors", "watches"], async () => {
    const replies = await pod.hoard(1_100, (index) => `${SMALL}?watch=true&labelSelector=n${index}`);
    expect(Object.keys(statuses(replies))).toEqual(["200", "429"]);
  });
  await kubelet.expectRecovery();

  await site.goOffline();
  await site.restartOffline();
  await kubelet.work();
  expect(await outcome(modest, SMALL)).toBe("200 cache");
}, 600_000);
