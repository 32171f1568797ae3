import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { PATIENT, whenReady } from "../controller/rig.js";
import { GATEWAY_RBAC, listedUsers } from "../gateway/rights-setup.js";
import {
  Client,
  freePort,
  type Json,
  runEdgehub,
  scratchDir,
  spawnEdgehub,
  startControlPlane,
  startSite,
  until,
  waitForGateway,
  writeKubeconfig,
} from "../lab/index.js";
import { CHART, helm, objectsIn, render } from "./helm.js";

const isGateways = ({ metadata }) => /gateway/.test(metadata.name);
const withGateway = (values: Json = {}, others: Json = {}) => ({ gateway: { enabled: true, ...values }, ...others });

test("the chart has no gateway unless it is asked for, and then grants the rights of the plain manifest", async () => {
  expect(JSON.stringify(await render())).not.toContain("gateway");
  const objects = (await render(withGateway({ impersonation: "list" }))).filter(isGateways);
  const rights = objects.filter(({ kind }) => !["Deployment", "Service", "PodDisruptionBudget"].includes(kind));
  const sorted = (all: Json[]) => all.map((object) => JSON.stringify(object)).sort();
  expect(sorted(rights)).toEqual(sorted(objectsIn(readFileSync(GATEWAY_RBAC, "utf8"))));
});

test.each([
  ["1.35.2", {}, true],
  ["1.36.0-eks-1", {}, false],
  ["1.36.0", { nodes: "site=shop" }, true],
])("on Kubernetes %s with %j, a list is kept: %s", async (version, values, isListed) => {
  const { stdout } = await helm(["template", "edge-hub", CHART, `--kube-version=${version}`], withGateway(values));
  const has = ["--gateway-role", "escalate", "[impersonate]", "impersonate:arbitrary-node"];
  expect(has.map((words) => stdout.includes(words))).toEqual([isListed, isListed, isListed, !isListed]);
});

test.each([
  [withGateway({ replica: 3 }), "replica"],
  [withGateway({ nodeGroups: ["system:masters"] }), "nodeGroups"],
  [withGateway({ impersonation: "constrained", nodes: "a=b" }), "need gateway.impersonation=list"],
  [withGateway({}, { controller: { enabled: false } }), "needs controller.enabled"],
  [withGateway({ service: null }), "--reset-then-reuse-values"],
  [{ gateway: { egress: { enabled: true } } }, "needs gateway.enabled"],
])("the values %j are refused by name", async (values, words) => {
  await expect(render(values)).rejects.toThrow(words);
});

test("after helm install alone, the chart's gateway gets a certificate and serves a hub, with the chart's rights", async () => {
  const cp = await startControlPlane({ controllerManager: ["--controllers=csrsigning,serviceaccount"] });
  onTestFinished(() => cp.stop());
  const release = async (values: Json) => {
    const command = ["upgrade", "--install", "edge-hub", CHART, "--namespace=edge", "--create-namespace"];
    const all = withGateway({ egress: { enabled: true }, ...values }, { collector: { enabled: true } });
    const { code, stderr } = await helm(command, all, cp.kubeconfig);
    expect([code, stderr]).toEqual([0, ""]);
  };
  await release({});
  const podOf = async (path: string) =>
    (await cp.admin.get(`/apis/apps/v1/namespaces/edge/${path}`)).spec.template.spec;
  const peerKey = async () => (await cp.admin.get("/api/v1/namespaces/edge/secrets/edge-hub-gateway-peers")).data.key;
  const key = await peerKey();

  // The pod's volumes and service account, as folders. Its neighbours' names are not looked up.
  const pod = await podOf("daemonsets/edge-hub-gateway-egress");
  const [{ args, volumeMounts, readinessProbe }, root] = [pod.containers[0], scratchDir("pod")];
  for (const { mountPath } of volumeMounts) mkdirSync(join(root, mountPath));
  const token = await cp.serviceAccountToken("edge", pod.serviceAccountName);
  const files = { token, "ca.crt": cp.ca.cert, "client-ca/ca.crt": cp.ca.cert, "peer-key/key": atob(key) };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(root, name), text);
  const [port, servePort, peerPort] = [await freePort(), await freePort(), await freePort()];
  const gateway = spawnEdgehub(
    [
      ...args.map((arg) => arg.replace("=/", `=${root}/`).replace(/=\S+\.svc:\d+/, `=127.0.0.1:${peerPort}`)),
      ...[`--port=${port}`, `--serve-port=${servePort}`, `--egress-peer-port=${peerPort}`],
      ...["--bind-address=127.0.0.1", "--serve-bind-address=127.0.0.1", `--service-account-dir=${root}`],
    ],
    { env: { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: String(cp.port) } },
  );
  onTestFinished(() => gateway.kill());
  const management = new Client({ url: `http://127.0.0.1:${servePort}` });
  const probe = async () => (await management.request("GET", readinessProbe.httpGet.path)).text;
  await gateway.waitUntil(async () => /no serving certificate/.test(await probe()));

  const controllerPod = await podOf("deployments/edge-hub-controller");
  const controllerToken = await cp.serviceAccountToken("edge", controllerPod.serviceAccountName);
  const kubeconfig = writeKubeconfig({ url: cp.url, ca: cp.ca.cert, token: controllerToken });
  const here = [`--kubeconfig=${kubeconfig}`, "--bind-address=127.0.0.1", `--serve-port=${await freePort()}`];
  const controller = await whenReady(spawnEdgehub([...controllerPod.containers[0].args, ...here]));
  onTestFinished(() => controller.program.kill());
  await expect.poll(probe, PATIENT).toBe("OK");
  const site = await startSite(cp, { args: [`--gateway-addr=127.0.0.1:${port}`] });
  onTestFinished(() => site.stop());
  await waitForGateway(site.hub, "in-use", 60_000);
  const status = async () => (await runEdgehub(["status", `--serve-port=${site.hub.ports.serve}`])).stdout;
  await expect.poll(status, PATIENT).toMatch(/^Gateway +\S+ is in use for .*\n +for kubectl logs and exec: connected/m);

  await release({ replicas: 3 });
  expect([await peerKey(), await listedUsers(cp)]).toEqual([key, [`system:node:${site.nodeName}`]]);
  // This server has no constrained impersonation, so those rights allow nothing.
  await release({ impersonation: "constrained" });
  const statuses = new Set<number>();
  await until(async () => {
    statuses.add((await site.hub.request("GET", `/api/v1/nodes/${site.nodeName}`)).status);
    return (await site.hub.status()).gateway.state === "direct";
  });
  expect([...statuses]).toEqual([200]);
});
