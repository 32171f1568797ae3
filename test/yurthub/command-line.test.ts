import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { IGNORED_FLAGS, translate } from "../../src/yurthub/command-line.js";
import { servedCertificate } from "../certificates/setup.js";
import { useCloud } from "../hub/setup.js";
import { HubClient } from "../lab/hub.js";
import { freePort, newHubPlace, node, runEdgehub, spawnEdgehub, until } from "../lab/index.js";
import { writeFile, writeRootDir } from "./yurthub-files.js";

const cloud = useCloud();

/** Every flag of both releases that needs no path or port of the test's, mostly with YurtHub's default. */
const COMMON = `--v=2 --bind-address=127.0.0.1 --bind-proxy-address=127.0.0.1 --working-mode=edge --nodepool-name=shop
  --hub-cert-organizations=system:nodes --enable-dummy-if=false --dummy-if-ip= --lb-mode=rr --join-token=
  --heartbeat-interval-seconds=10 --heartbeat-timeout-seconds 2 --heartbeat-failed-retry=3
  --heartbeat-healthy-threshold=2 --kubelet-health-grace-period=40s --min-request-timeout=30m --gc-frequency=120
  --enable-resource-filter=true --enable-node-pool=true --profiling --max-requests-in-flight=250
  --enable-iptables=false --discovery-token-ca-cert-hash= --logtostderr --log_file_max_size 1800`;
const V1_4 = `${COMMON} --namespace="kube-system" --dummy-if-name=yurthub-dummy0 --access-server-through-hub=true
  --discovery-token-unsafe-skip-ca-verification=true --disabled-resource-filters=hostnetworkpropagation
  --enable-coordinator=false --coordinator-server-addr=https://yurt-coordinator-apiserver:443
  --coordinator-storage-addr=https://yurt-coordinator-etcd:2379 --coordinator-storage-prefix=/registry
  --leader-elect=true --leader-elect-lease-duration=15s --leader-elect-renew-deadline=10s
  --leader-elect-retry-period=2s --leader-elect-resource-lock=leases --leader-elect-resource-name=yurthub
  --leader-elect-resource-namespace=kube-system`;
const V1_7 = `${COMMON} --namespace=kube-system --dummy-if-name=hub-dummy0 --node-ip=127.0.0.1 --multiplexer-port=10269
  --enable-pool-service-topology=false --disabled-resource-filters= --host-control-plane-address=
  --pool-scope-resources=/v1/services,discovery.k8s.io/v1/endpointslices`;

async function startAsYurtHub(nodeName: string, flags: (rootDir: string) => string[]) {
  const { cp } = cloud;
  const { rootDir, cacheDir, ports } = await newHubPlace();
  await cp.admin.apply(node(nodeName));
  await writeRootDir(cp, rootDir, nodeName, cp.url);
  const program = spawnEdgehub([
    ...[`--server-addr=${cp.url}`, `--node-name=${nodeName}`, `--root-dir=${rootDir}`, `--disk-cache-path=${cacheDir}`],
    ...[`--proxy-port=${ports.proxy}`, `--serve-port=${ports.serve}`, `--proxy-secure-port=${ports.secure}`],
    ...flags(rootDir),
  ]);
  onTestFinished(() => program.kill());
  const hub = new HubClient(ports);
  await program.waitUntil(() => hub.isReady());
  await hub.waitForLink("online");
  const review = { apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview" };
  const whoami = await hub.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", { body: review });
  const lines = program.stderr.split("\n").filter((line) => line.includes("flags of YurtHub's"));
  return { hub, user: whoami.json.status.userInfo, warnings: lines.map((line) => JSON.parse(line)) };
}

test.each([
  { release: "1.4", line: V1_4, ignored: ["--leader-elect", "--coordinator-storage-addr"] },
  { release: "1.7", line: V1_7, ignored: ["--multiplexer-port"] },
])("it starts on the flags and the root folder of YurtHub $release, with one warning", async (given) => {
  const nodeName = `as-${given.release}`;
  const { hub, user, warnings } = await startAsYurtHub(nodeName, (rootDir) => [
    ...given.line.split(/\s+/),
    `--bootstrap-file=${join(rootDir, "bootstrap-hub.conf")}`,
  ]);
  expect(user).toMatchObject({
    username: `system:node:${nodeName}`,
    groups: expect.arrayContaining(["openyurt:yurthub"]),
  });
  expect((await servedCertificate(hub, cloud.cp.ca.cert)).subject.CN).toBe(`system:node:${nodeName}`);
  expect(warnings.map(({ level }) => level)).toEqual(["warn"]);
  const named = Object.keys(warnings[0].flags);
  expect(named).toEqual(expect.arrayContaining(["--v", "--gc-frequency", "--log-file-max-size", ...given.ignored]));
  expect(named).not.toContain("--lb-mode");
});

test("with kubelet's certificate and only flags that mean something, there is no warning", async () => {
  const { cert, key } = await cloud.cp.nodeTarget("by-kubelet");
  const { user, warnings } = await startAsYurtHub("by-kubelet", (rootDir) => [
    "--enable-dummy-if=false",
    "--bootstrap-mode=kubeletcertificate",
    `--kubelet-ca-file=${cloud.cp.ca.certFile}`,
    `--kubelet-cert-file=${writeFile(join(rootDir, "../kubelet-client-current.pem"), `${cert}${key}`)}`,
  ]);
  expect(user.username).toBe("system:node:by-kubelet");
  expect(warnings).toEqual([]);
});

test("--access-server-through-hub=false keeps pods from being sent to the hub", async () => {
  const { hub } = await cloud.site({ args: ["--access-server-through-hub=false"] });
  const { clients } = (await hub.status()).filters;
  expect(Object.keys(clients)).toContain("servicetopology");
  for (const name of ["masterservice", "serviceenvupdater", "forwardkubesvctraffic"])
    expect(Object.keys(clients)).not.toContain(name);
});

test("SIGUSR1, which has YurtHub dump its stacks, opens no debugger", async () => {
  const { hub } = await cloud.site({ env: { NODE_OPTIONS: `--inspect-port=127.0.0.1:${await freePort()}` } });
  hub.signal("SIGUSR1");
  await until(() => /SIGUSR1|Debugger/.test(hub.logs));
  expect(await hub.isReady()).toBe(true);
  expect(hub.logs).not.toContain("Debugger");
});

test.each([
  [["--working-mode=local", "--server-addr=127.0.0.1:1"], /local .* iptables.*keep YurtHub/],
  [["--working-mode", "local"], /local .* iptables/],
  [["--hub-cert-organizations=a,openyurt:tenant:shop"], /openyurt:tenant:shop.*tenant mode.*keep YurtHub/],
  [["--enable-coordinator=true", "--nodepool-name=shop"], /needs --coordinator-storage-addr/],
  [["--gc-frequency", "--profiling"], /--gc-frequency has no value/],
  [["--access-server-through-hub=perhaps"], /true or false/],
  [["--heartbeat-failed-retries=3"], /unknown flag --heartbeat-failed-retries/],
])("%s is refused in one line, with the reason", async (args, reason) => {
  const { rootDir, cacheDir } = await newHubPlace();
  const kubeconfig = await cloud.cp.nodeKubeconfig("refused");
  const place = [`--kubeconfig=${kubeconfig}`, `--root-dir=${rootDir}`, `--disk-cache-path=${cacheDir}`];
  const { code, stderr } = await runEdgehub([...place, "--node-name=refused", "--enable-dummy-if=false", ...args]);
  expect(code).toBe(1);
  expect(stderr.trim().split("\n")).toEqual([expect.stringMatching(reason)]);
});

test("a flag that is left out takes its value along, and no more", () => {
  const given = ["-v", "2", "-v4", "--profiling", "--node-name", "a", "--gc-frequency", "9", "--lb-mode=rr"];
  expect(translate(given, () => false).args).toEqual(["--node-name", "a", "--lb-mode=rr"]);
  expect(translate(["--profiling"], (name) => name === "profiling").args).toEqual(["--profiling"]);
});

test("the manual names every flag that is ignored", () => {
  const manual = readFileSync(new URL("../../docs/guide/yurthub.md", import.meta.url), "utf8");
  expect(IGNORED_FLAGS.filter((name) => !manual.includes(`\`--${name}\``))).toEqual([]);
});
