import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import {
  type Container,
  type ControlPlane,
  deployReaders,
  type LabNode,
  pod,
  readerFiles,
  startControlPlane,
  startNode,
  until,
  waitUntilReported,
  waitUntilRunning,
} from "../lab/index.js";

let cp: ControlPlane;
let node: LabNode;
let readers: string[];

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  node = await startNode(cp);
  readers = await deployReaders(cp, node, 10);
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

async function expectEachToReadItsOwnFiles() {
  await waitUntilRunning(node, readers);
  for (const name of readers) {
    const { setting, password, token } = await readerFiles(node, name);
    expect({ setting, password }).toEqual({ setting: `setting-of-${name}`, password: `password-of-${name}` });
    const review = await cp.admin.create("/apis/authentication.k8s.io/v1/tokenreviews", {
      spec: { token, audiences: ["lab"] },
    });
    expect(review.status.user.extra["authentication.kubernetes.io/pod-name"]).toEqual([name]);
  }
}

const readerContainers = () => node.containers().filter((container) => readers.includes(container.pod));
const cloudEvents = async () => (await cp.admin.get("/api/v1/events")).items;
const restartCounts = (pods) => pods.map(({ status }) => status.containerStatuses[0].restartCount);

test("kubelet, with no credentials, runs ten pods through the hub", async () => {
  expect(node.kubelet.args).toContain(`--kubeconfig=${node.hub.kubeconfig}`);
  const { clusters, users } = parse(readFileSync(node.hub.kubeconfig, "utf8"));
  expect([clusters[0].cluster, users[0].user]).toEqual([{ server: node.hub.url }, {}]);
  await expectEachToReadItsOwnFiles();
  expect(restartCounts(await waitUntilReported(cp, node))).toEqual(readers.map(() => 0));
});

describe.each([
  { link: "cut", fault: "cut", reboots: 1 },
  { link: "a black hole", fault: "blackHole", reboots: 2 },
])("a power cut while the link is $link", ({ fault, reboots }) => {
  let startedOffline: Container[];
  let eventsBefore: Set<string>;
  const outage = { from: 0, to: 0 };

  test("F01, F02: all ten pods come back and read their files, with their own real tokens", async () => {
    const before = readerContainers().map(({ id }) => id);
    await node.link[fault]();
    await node.powerCut();
    node.link.resetCounters();
    eventsBefore = new Set((await cloudEvents()).map(({ metadata }) => metadata.uid));
    outage.from = Date.now();
    await node.powerOn();

    await expectEachToReadItsOwnFiles();
    startedOffline = readerContainers();
    expect(startedOffline).toHaveLength(10);
    expect(startedOffline.filter(({ id }) => before.includes(id))).toEqual([]);
    await node.hub.waitForLink("offline");
    expect(node.link.bytes).toBe(0);
  });

  test("with the link back, the node is Ready and takes new work, and no container restarts", async () => {
    outage.to = Date.now();
    await node.link.restore();
    await node.waitUntilReady();
    await until(async () => {
      const lease = await cp.admin.get(
        `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${node.nodeName}`,
      );
      return Date.parse(lease.spec.renewTime) > outage.to;
    }, "kubelet's heartbeat to reach the cloud");

    // Once this pod runs, kubelet has acted on all that the cloud had to say before it.
    const newcomer = await cp.admin.create(pod(`after-reboot-${reboots}`, { nodeName: node.nodeName }));
    const pods = await waitUntilReported(cp, node);
    expect(readerContainers()).toEqual(startedOffline);
    const reported = pods.filter(({ metadata }) => readers.includes(metadata.name));
    expect(restartCounts(reported)).toEqual(readers.map(() => reboots));

    await cp.admin.delete(newcomer, 1);
    await until(async () => (await cp.admin.request("GET", await cp.admin.pathOf(newcomer))).status === 404);
  });

  test("the events of the outage reach the cloud, once each and with their own time", async () => {
    const expected = [`Rebooted ${node.nodeName}`, ...readers.map((name) => `Started ${name}`)];
    const label = (event) => `${event.reason} ${event.involvedObject.name}`;
    // An event's time has whole seconds.
    const inOutage = ({ firstTimestamp }) =>
      Date.parse(firstTimestamp) > outage.from - 1000 && Date.parse(firstTimestamp) <= outage.to;
    const delivered = async () =>
      (await cloudEvents())
        .filter((event) => !eventsBefore.has(event.metadata.uid) && inOutage(event))
        .map(label)
        .filter((each) => expected.includes(each))
        .sort();
    await expect.poll(delivered, { timeout: 60_000, interval: 250 }).toEqual(expected.sort());
  });
});
