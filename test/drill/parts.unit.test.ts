import { expect, test } from "vitest";
import { planPods } from "../../src/drill/baseline.js";
import { judgePod } from "../../src/drill/verdict.js";
import { ETCD_POD_LABELS } from "../../src/pool-api/index.js";
import { RefusalRecord } from "../../src/refused-requests/record.js";
import { readyStatus } from "./setup.js";

const since = new Date(0);
const [online, offline, inDrill] = [
  { state: "online", since },
  { state: "offline", since, cause: "refused", detail: "" },
  { state: "offline", since, cause: "drill", detail: "" },
] as const;
const kind = (identity: string, client = "c") => ({ client, identity, verb: "get", resource: "pods" });

test("the record is bounded, loses no count, and lets no identity crowd out another", () => {
  const record = new RefusalRecord();
  record.noteLink(offline);
  for (let i = 0; i < 1_000; i++) record.count(kind("noisy", `client-${i}`));
  record.count(kind("quiet"));
  expect(record.list()).toHaveLength(42);
  for (let i = 0; i < 1_000; i++) record.count(kind(`user-${i}`));
  expect(record.list()).toHaveLength(201);
  expect(record.list().reduce((sum, { count }) => sum + count, 0)).toBe(2_001);
  expect(record.list()).toContainEqual(expect.objectContaining({ identity: "quiet", count: 1 }));
});

test("a repeat or a flap asks for no write and keeps the last outage; a clean drill replaces it", () => {
  const record = new RefusalRecord();
  record.noteLink(offline, 0);
  expect([record.count(kind("a")), record.count(kind("a")), record.noteLink(online, 1)]).toEqual([true, false, true]);
  expect([record.noteLink(offline, 2), record.noteLink(online, 3)]).toEqual([false, false]);
  expect(record.list()).toMatchObject([{ outage: "last", count: 2 }]);
  expect([record.noteLink(inDrill, 4), record.noteLink(online, 5), record.list()]).toEqual([false, true, []]);
});

test("--restart-pods spares the hub's pod, the pool's etcd and pods that would end for good", () => {
  const podOf = (name: string, container = {}, spec = {}, annotations = {}) => ({
    metadata: { namespace: "n", name, uid: name, resourceVersion: "1", annotations },
    spec: { containers: [{ image: "app:1", ...container }], ...spec },
    status: readyStatus("10.0.0.1"),
  });
  const items = [
    podOf("web", { args: ["--etcd-servers=http://etcd:2379/x"] }),
    podOf("static", {}, {}, { "kubernetes.io/config.mirror": "hash" }),
    podOf("hub", {}, {}, { "kubernetes.io/config.mirror": "own" }),
    podOf("by-image", { image: "registry.k8s.io/etcd:3.5.15-0" }),
    podOf("by-command", { command: ["/usr/bin/etcd", "--name=a"] }),
    podOf("once", {}, { restartPolicy: "Never" }),
  ];
  const sandboxes = ["web", "hash", "own", "by-image", "by-command", "once"].map((id) => ({
    id,
    podUid: id,
    isReady: true,
  }));
  const mounts = "90 80 8:1 /var/lib/kubelet/pods/own/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n";
  expect(planPods(items, mounts, { isInPool: true, sandboxes }).flatMap(({ sandboxIds }) => sandboxIds)).toEqual([
    "web",
    "hash",
  ]);
  expect(planPods(items, "", { isInPool: false, sandboxes }).flatMap(({ sandboxIds }) => sandboxIds)).toHaveLength(5);
  const managed = { ...items[0], metadata: { ...items[0].metadata, labels: ETCD_POD_LABELS } };
  expect(planPods([managed], "", { isInPool: false, sandboxes })).toMatchObject([{ isRestarted: false }]);
  expect(planPods(items, "", { isInPool: true, sandboxes: undefined }).flatMap(({ sandboxIds }) => sandboxIds)).toEqual(
    [],
  );
});

const at = (seconds: number) => new Date(seconds * 1000).toISOString();
const run = (restartCount: number, startedAt: number) => ({
  containerID: "new",
  restartCount,
  state: { running: { startedAt: at(startedAt) } },
  lastState: { terminated: { exitCode: 1, startedAt: at(2), finishedAt: at(7) } },
});
const startError = { exitCode: 128, startedAt: at(0), finishedAt: at(1) };

test.each([
  ["untouched", false, undefined, {}, undefined],
  ["crashed and ready again", false, run(1, 10), {}, /exited 1 time/],
  ["back", true, run(1, 99), {}, undefined],
  ["never reported again", true, undefined, {}, /was not started again/],
  ["ready between two crashes", true, run(3, 98), {}, /exited 2 times/],
  ["stable after an early crash", true, run(2, 10), {}, undefined],
  [
    "started once in its stopping sandbox",
    true,
    { ...run(2, 99), lastState: { terminated: startError } },
    {},
    undefined,
  ],
  ["failing its probe", true, { ...run(1, 10), ready: false }, {}, /is not ready/],
  ["named by the readiness check", true, run(1, 10), { obstacle: "it bypasses the hub" }, /bypasses/],
  ["unseen", false, undefined, { doubt: "kubelet is silent" }, /silent/],
])("the verdict on a pod that is %s", (_title, isRestarted, container, evidence, failure) => {
  const pod = { namespace: "n", name: "p", uid: "u", serviceAccount: "", status: readyStatus("10.0.0.1"), isRestarted };
  const status = container && readyStatus("10.0.0.2", container);
  expect(judgePod({ ...pod, stoppedAt: 1_000 }, { status, now: 100_000, ...evidence })).toMatchObject(
    failure ? { result: "failed", detail: expect.stringMatching(failure) } : { result: "passed" },
  );
});
