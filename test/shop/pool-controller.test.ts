/** The controller's long cases, with real hubs and real etcd. They need no root. */
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { objectsOf, untilNoProblem, untilProblem, voterNames } from "../controller/pool-rig.js";
import { type ControlPlane, type Json, kubectl, startControlPlane, until } from "../lab/index.js";
import {
  fence,
  labelPool,
  POOL_NAMESPACE,
  type PoolSite,
  startPoolController,
  startPoolSite,
  untilPoolSettles,
} from "../lab/managed-pool.js";

const SEED = Number(process.env.EDGEHUB_MODEL_SEED ?? 16);
const ELECTION = [
  "--leader-elect-lease-duration=3s",
  "--leader-elect-renew-deadline=2500ms",
  "--leader-elect-retry-period=200ms",
];
const PATIENCE_MS = 240_000;

let cp: ControlPlane;
beforeAll(async () => {
  cp = await startControlPlane();
});
afterAll(() => cp?.stop());

async function startSites(...names: string[]): Promise<PoolSite[]> {
  const sites = await Promise.all(names.map((name) => startPoolSite(cp, name)));
  onTestFinished(async () => void (await Promise.all(sites.map((site) => site.stop()))));
  return sites;
}

/** Resolves to the generation, once these hubs all see each other in its etcd. */
async function untilWorking(sites: PoolSite[], not?: Json): Promise<Json> {
  const names = sites.map(({ nodeName }) => nodeName);
  const { current } = await untilPoolSettles(cp, names, not?.id, PATIENCE_MS);
  let pool: Json;
  for (const { hub } of sites) {
    const works = async () => {
      ({ pool } = await hub.status());
      return pool.generation === current.id && pool.members === sites.length && pool.leader;
    };
    await until(works, () => `a working pool: ${JSON.stringify(pool)}`, PATIENCE_MS);
  }
  return current;
}

test(`a pool forms, grows, replaces a dead voter and shrinks while its controllers are killed (seed ${SEED})`, async () => {
  const [a, b, c, d] = await startSites("a", "b", "c", "d");
  const pods = await cp.admin.watch(`/api/v1/namespaces/${POOL_NAMESPACE}/pods?resourceVersion=0`);
  const secrets = await cp.admin.watch(`/api/v1/namespaces/${POOL_NAMESPACE}/secrets?resourceVersion=0`);
  const nodes = await cp.admin.watch("/api/v1/nodes?resourceVersion=0");
  const changes = () => pods.events.length + secrets.events.length + nodes.events.length;
  let [isOver, kills] = [false, 0];
  // Each leader dies after a few changes, so most die between two of their writes.
  const allowances = fc.sample(fc.integer({ min: 1, max: 6 }), { seed: SEED, numRuns: 500 });
  const replicas = [1, 2].map(async () => {
    while (!isOver) {
      const controller = await startPoolController(cp, ELECTION);
      while (!isOver && !controller.stderr.includes("became the leader")) await sleep(2);
      for (const end = changes() + allowances[kills]; !isOver && changes() < end; ) await sleep(2);
      await controller.kill();
      kills++;
    }
  });
  onTestFinished(async () => {
    isOver = true;
    await Promise.all(replicas);
  });

  await labelPool(cp, "killed", "a", "b", "c");
  const first = await untilWorking([a, b, c]);
  await labelPool(cp, "killed", "d");
  expect(await untilWorking([a, b, c, d])).toEqual(first);
  await b.stop();
  await b.kubelet.reportNode(false);
  await fence(cp, "b");
  const second = await untilWorking([a, c, d], first);
  expect(voterNames(second)).toEqual(["a", "c", "d"]);
  await labelPool(cp, null, "a");
  const third = await untilWorking([c, d], second);
  expect(voterNames(third)).toEqual(["c"]);
  expect((await a.hub.status()).pool).toBeUndefined();
  const drained = await kubectl(cp.kubeconfig, ["drain", "c", "--delete-emptydir-data"]);
  expect(drained.code, drained.stderr).toBe(0);
  const fourth = await untilWorking([c, d], third);
  expect(voterNames(fourth)).toEqual(["d"]);
  await until(
    async () => (await objectsOf(cp, "secrets", "killed")).length === 2,
    "the old Secrets to go",
    PATIENCE_MS,
  );

  const created = pods.changes.filter((change) => change.startsWith("ADDED"));
  expect([created.length, new Set(created).size]).toEqual([8, 8]);
  const order = [first, second, third, fourth].map(({ id }) => id);
  const told = nodes.events
    .filter(({ object }) => object.metadata.name === "c")
    .flatMap(({ object }) => JSON.parse(object.metadata.annotations?.["edgehub.io/pool"] ?? "{}").current?.id ?? []);
  expect(told.filter((id, at) => id !== told[at - 1])).toEqual(order);
  console.log(`${kills} controllers were killed`);
  expect(kills).toBeGreaterThan(10);
});

test("a refused pod is named, and the pool then works past the end of its first certificates", async () => {
  const sites = await startSites("x", "y", "z");
  const controller = await startPoolController(cp, ["--pool-certificate-lifetime=60s", ...ELECTION]);
  onTestFinished(() => controller.kill());
  const enforce = (level: string) =>
    cp.admin.patch(`/api/v1/namespaces/${POOL_NAMESPACE}`, {
      metadata: { labels: { "pod-security.kubernetes.io/enforce": level } },
    });
  await enforce("baseline");
  await labelPool(cp, "renewed", "x", "y", "z");
  await untilProblem(cp, "x", "pool-etcd-failed", "violates PodSecurity");
  await enforce("privileged");
  const first = await untilWorking(sites);
  await untilNoProblem(cp, "x");

  const endOf = ({ hub }: PoolSite) =>
    Date.parse(new X509Certificate(readFileSync(join(hub.rootDir, "pool", first.id, "client-current.pem"))).validTo);
  const lastEnd = Math.max(...sites.map(endOf), Date.now() + 60_000);
  await until(() => Date.now() > lastEnd, "the first certificates to expire", PATIENCE_MS);
  // Open connections outlast their certificates, so every one is made again.
  await Promise.all(sites.map(({ kubelet }) => kubelet.killEtcd()));
  for (const { kubelet } of sites) kubelet.startEtcd();
  await Promise.all(sites.map(({ hub }) => hub.restart()));
  expect(await untilWorking(sites)).toEqual(first);
});
