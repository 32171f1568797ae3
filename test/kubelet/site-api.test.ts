/** Root's kubectl on one real node that has rebooted offline. test/shop/site-api.test.ts has a pool of them. */
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  type ControlPlane,
  freePort,
  type Json,
  type LabNode,
  pod,
  startControlPlane,
  startNode,
  until,
  waitUntilReported,
} from "../lab/index.js";
import { expectPodCommandsToWork, TALKER } from "../site-api/pod-commands.js";
import { clientOf, output, saved } from "../site-api/support.js";

const PODS = "/api/v1/namespaces/default/pods";
const HOGS = ["hog", "other-hog"];
const LIMIT_MS = 120_000;

let cp: ControlPlane;
let node: LabNode;
let root: string;

/** The hub takes a command only from its own machine's root. */
const edgehub = (...args: string[]) => node.edgehub([...args, "--serve-port", String(node.hub.ports.serve)]);
const statusOf = async (name: string): Promise<Json> =>
  (await clientOf(root).request("GET", `${PODS}/${name}`)).json.status;
const containerOf = (name: string) => node.containers().find((each) => each.pod === name)?.id;

beforeAll(async () => {
  cp = await startControlPlane();
  const sitePort = await freePort();
  const kubeletConfig = { localStorageCapacityIsolation: true, volumeStatsAggPeriod: "1s" };
  node = await startNode(cp, { hubArgs: ["--site-port", String(sitePort)], kubeletConfig });
  await node.expose(sitePort);
  const { nodeName } = node;
  const exitsCleanly = "trap 'exit 0' TERM; sleep 86400 & wait";
  const volumes = [{ name: "scratch", emptyDir: { sizeLimit: "1Mi" } }];
  for (const each of [
    pod("talker", { nodeName, ...TALKER }),
    pod("job", { nodeName, script: exitsCleanly, spec: { restartPolicy: "OnFailure" } }),
    pod("once", { nodeName, spec: { restartPolicy: "Never" } }),
    ...HOGS.map((name) =>
      pod(name, {
        nodeName,
        spec: { volumes },
        container: { volumeMounts: [{ name: "scratch", mountPath: "/scratch" }] },
      }),
    ),
  ])
    await cp.admin.create(each);
  await waitUntilReported(cp, node);
  await node.link.cut();
  await node.reboot();
  await until(() => ["talker", "job", ...HOGS].every(containerOf), "the pods to start", LIMIT_MS);
  root = saved(await edgehub("kubeconfig"));
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

test("F44: get shows the new address and restart count, and logs, exec, cp, port-forward and restart work", async () => {
  const [, address] = /inet ([\d.]+)/.exec((await node.runInPod("talker", "ip -4 addr show eth0")).stdout);
  expect(address).not.toBe((await cp.admin.get(`${PODS}/talker`)).status.podIP);
  const row = new RegExp(`talker +1/1 +Running +1 .* ${address} `);
  await expect
    .poll(() => output(root, "get", "pods", "-A", "-o", "wide"), { timeout: LIMIT_MS, interval: 500 })
    .toMatch(row);
  // It takes kubelet some 20 s to notice, which the commands below use.
  for (const name of HOGS) await node.runInPod(name, "dd if=/dev/zero of=/scratch/big bs=1M count=4");
  await expectPodCommandsToWork(root, node, "talker", (name) => edgehub("restart", name));
});

test("a pod that would end cleanly is restarted too, and one with restartPolicy Never is not", async () => {
  const before = containerOf("job");
  expect(await edgehub("restart", "pod/job")).toMatchObject({ code: 0 });
  expect([before, undefined]).not.toContain(containerOf("job"));
  expect(await edgehub("restart", "once")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("restartPolicy is Never"),
  });
});

test("a restart brings back a pod that kubelet evicted, and touches no other", async () => {
  await until(async () => (await statusOf("hog")).reason === "Evicted", "the eviction", LIMIT_MS);
  const others = ["talker", "job"].map(containerOf);
  expect(await edgehub("restart", "hog")).toEqual({
    code: 0,
    stdout: `pod default/hog was restarted on ${node.nodeName}\n`,
    stderr: "",
  });
  await until(async () => (await statusOf("hog")).containerStatuses[0].ready, "the pod to be ready");
  expect((await statusOf("hog")).reason).toBeUndefined();
  expect(["talker", "job"].map(containerOf)).toEqual(others);
});

test("if the hub dies while it hides an evicted pod, kubelet gets the pod again", async () => {
  await until(async () => (await statusOf("other-hog")).reason === "Evicted", "the eviction", LIMIT_MS);
  const restart = edgehub("restart", "other-hog");
  const { uid } = (await cp.admin.get(`${PODS}/other-hog`)).metadata;
  const isForgotten = async () => (await node.run("test", ["-d", `/var/lib/kubelet/pods/${uid}`])).code === 1;
  await until(isForgotten, "kubelet to forget the pod", LIMIT_MS);
  await node.hubService.kill();
  await restart;
  node.hubService.start();
  await until(() => containerOf("other-hog"), "the pod to run", LIMIT_MS);
});

test("with kubelet dead, a restart stops nothing, and the status comes from the runtime", async () => {
  await node.kubelet.stop();
  const refusal = edgehub("restart", "talker");
  await node.run("runc", ["--root=/run/containerd/runc/k8s.io", "kill", containerOf("job"), "KILL"]);
  await expect
    .poll(() => output(root, "get", "pod", "job"), { timeout: LIMIT_MS, interval: 500 })
    .toMatch(/job +0\/1 +Error/);
  expect(await refusal).toMatchObject({ code: 1, stderr: expect.stringContaining("is silent") });
  expect(containerOf("talker")).toBeDefined();
  node.kubelet.start();
});

test("when the link returns, the cloud gets the Events, and agrees with the site about the pods", async () => {
  await node.link.restore();
  const reasons = async () =>
    (await cp.admin.get("/api/v1/events?fieldSelector=source%3Dedgehub")).items.map(
      (each) => `${each.reason} ${each.involvedObject.name}`,
    );
  await expect
    .poll(reasons, { timeout: LIMIT_MS, interval: 500 })
    .toEqual(
      expect.arrayContaining(["SiteExec talker", "SitePortForward talker", "SiteRestart talker", "SiteRestart hog"]),
    );
  const agrees = async () => {
    const inCloud = await cp.admin.get(`${PODS}/hog`);
    expect(inCloud.status.containerStatuses[0].containerID).toContain(containerOf("hog"));
    expect((await clientOf(root).request("GET", `${PODS}/hog`)).json).toEqual(inCloud);
    return true;
  };
  await until(agrees, "the cloud to have the pod's new container", LIMIT_MS);
  const options = "log?timestamps=true&tailLines=3&limitBytes=90";
  const [ours, kubelets] = await Promise.all(
    [clientOf(root), cp.admin].map((each) => each.request("GET", `${PODS}/talker/${options}`)),
  );
  expect(ours.text).toBe(kubelets.text);
});
