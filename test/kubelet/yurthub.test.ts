import { execFile } from "node:child_process";
import { rmSync } from "node:fs";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { problemCodes } from "../certificates/setup.js";
import { names } from "../hub/kubelet-requests.js";
import {
  type ControlPlane,
  deployReaders,
  type LabNode,
  pod,
  readerFiles,
  startControlPlane,
  startNode,
  startSite,
  until,
  waitUntilReported,
  waitUntilRunning,
} from "../lab/index.js";
import { YurtHubCache } from "../yurthub/yurthub-files.js";

let cp: ControlPlane;
let node: LabNode;
let readers: string[];

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  node = await startNode(cp);
  readers = await deployReaders(cp, node, 3);
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

const containers = () => node.containers().filter((container) => readers.includes(container.pod));

describe.each([
  { layout: "current", fault: "cut" },
  { layout: "legacy", fault: "blackHole" },
] as const)("a node that has only YurtHub's cache, in the $layout layout ($fault)", ({ layout, fault }) => {
  let cache: YurtHubCache;
  let before: Record<string, string>;

  test("switches to the hub while offline, and its pods run on", async () => {
    await waitUntilRunning(node, readers);
    await waitUntilReported(cp, node);
    const running = containers();
    await node.link[fault]();
    await node.hubService.kill();
    for (const dir of [node.hubCacheDir, node.hubRootDir]) rmSync(dir, { recursive: true, force: true });
    cache = new YurtHubCache(cp, node.hubCacheDir, layout);
    await cache.readAsKubelet(node.nodeName);
    before = cache.fingerprint();

    node.hubService.start();
    await node.hubService.waitUntil(() => node.hub.isReady());
    expect((await node.hub.status()).import.gaps).toEqual([]);
    const asked = { client: "kubelet", resource: "pods", verb: "watch" };
    await until(() => node.hub.metric("edgehub_requests_total", asked), "kubelet to come back for its pods", 90_000);
    expect(containers()).toEqual(running);
  });

  test("F01, F02: reboots offline, and each pod reads its files and its own real token", async () => {
    const old = containers().map(({ id }) => id);
    await node.powerCut();
    node.link.resetCounters();
    await node.powerOn();
    await waitUntilRunning(node, readers);
    for (const name of readers) {
      const { setting, password, token } = await readerFiles(node, name);
      expect({ setting, password }).toEqual({ setting: `setting-of-${name}`, password: `password-of-${name}` });
      const spec = { token, audiences: ["lab"] };
      const review = await cp.admin.create("/apis/authentication.k8s.io/v1/tokenreviews", { spec });
      expect(review.status.user.extra["authentication.kubernetes.io/pod-name"]).toEqual([name]);
    }
    expect(containers().filter(({ id }) => old.includes(id))).toEqual([]);
    expect(names(await node.hub.management.request("GET", "/pods"))).toEqual(readers);
    expect(node.link.bytes).toBe(0);
  });

  test("follows the cloud once it is back, restarts no container, and has left YurtHub's files alone", async () => {
    const running = containers();
    const newcomer = await cp.admin.create(pod(`during-outage-${layout}`, { nodeName: node.nodeName }));
    await node.link.restore();
    await waitUntilRunning(node, [newcomer.metadata.name]);
    await until(async () => !(await node.hub.status()).import, "the cloud to replace the import");
    await waitUntilReported(cp, node);
    expect(containers()).toEqual(running);
    expect(await problemCodes(node.hub)).not.toContain("yurthub-import-incomplete");
    expect(cache.fingerprint()).toEqual(before);
    await cp.admin.delete(newcomer, 1);
    await until(async () => (await cp.admin.request("GET", await cp.admin.pathOf(newcomer))).status === 404);
    const folder = `/var/lib/kubelet/pods/${newcomer.metadata.uid}`;
    await until(async () => (await node.run("test", ["-e", folder])).code === 1, "kubelet to clear up");
  });
});

test("F30: YurtHub's routes serve only the users of the plain port", async ({ onTestFinished }) => {
  const site = await startSite(cp);
  onTestFinished(() => site.stop());
  const NOBODY = 65534;
  const statusAsNobody = async (request: string) => {
    const script = 'exec 3<>"/dev/tcp/127.0.0.1/$1"; printf "%s HTTP/1.0\r\n\r\n" "$2" >&3; cat <&3';
    const args = ["-c", script, "bash", String(site.hub.ports.serve), request];
    return Number(
      (await promisify(execFile)("bash", args, { uid: NOBODY, gid: NOBODY, cwd: "/" })).stdout.slice(9, 12),
    );
  };
  const ota = "POST /openyurt.io/v1/namespaces/default/pods/absent";
  for (const request of ["GET /pods", `${ota}/upgrade`, `${ota}/imagepull`])
    expect(await statusAsNobody(request)).toBe(403);
  expect(await statusAsNobody("GET /metrics")).toBe(200);
  await site.hub.restart({ args: [`--proxy-allowed-users=${NOBODY}`] });
  expect(await statusAsNobody("GET /pods")).toBe(200);
});
