import { createReadStream } from "node:fs";
import { text } from "node:stream/consumers";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { BY_NODE, BY_POOL, HUB_RBAC, POOL_LABEL } from "../filters/rig.js";
import {
  type ControlPlane,
  configMap,
  endpointSlice,
  KUBERNETES_SERVICE_IP,
  type LabNode,
  node as nodeObject,
  pod,
  service,
  startControlPlane,
  startNode,
  tool,
  waitUntilRunning,
} from "../lab/index.js";
import { addKubeProxy, POD_ADDRESS, servingFlags } from "./kube-proxy.js";

let cp: ControlPlane;
let node: LabNode;
let kubeProxy: Awaited<ReturnType<typeof addKubeProxy>>;

const [OWN, NEAR, FAR] = ["10.9.0.1:80", "10.9.0.2:80", "10.9.0.3:80"];
const soon = <Value>(read: () => Value) => expect.poll(read, { timeout: 90_000, interval: 250 });
const annotate = (annotations: object) => cp.admin.patch(service("web"), { metadata: { annotations } });

/** The host's files, by their place in the pod. Some builds of kubectl need no library, and yet name a loader. */
async function kubectlFiles(): Promise<Record<string, string>> {
  const kubectl = await tool("kubectl");
  const head = await text(createReadStream(kubectl, { end: 4096, encoding: "latin1" }));
  const [loader] = /\/lib\w*\/ld-[\w.-]+/.exec(head) ?? [];
  return { "/bin/kubectl": kubectl, ...(loader && { [loader]: loader }) };
}

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  const { admin } = cp;
  await admin.applyFile(HUB_RBAC);
  node = await startNode(cp, { hubArgs: await servingFlags(cp), kubeletArgs: [`--node-labels=${POOL_LABEL}=shop`] });
  await admin.create(nodeObject("near", { labels: { [POOL_LABEL]: "shop" } }));
  await admin.create(nodeObject("far", { labels: { [POOL_LABEL]: "depot" } }));
  await admin.create(service("web", { annotations: BY_POOL }));
  const nodes = [node.nodeName, "near", "far"];
  const endpoints = nodes.map((nodeName, index) => ({ addresses: [`10.9.0.${index + 1}`], nodeName }));
  await admin.create(endpointSlice("web", "web", endpoints));
  // The lab's API server does not publish its own address.
  const apiSlice = endpointSlice("kubernetes", "kubernetes", [{ addresses: ["10.9.0.100"] }]);
  await admin.create({ ...apiSlice, ports: [{ name: "https", port: 6443 }] });
  kubeProxy = await addKubeProxy(cp, node);

  const rbac = { apiVersion: "rbac.authorization.k8s.io/v1", metadata: { name: "greeting" } };
  await admin.create({
    ...rbac,
    kind: "Role",
    rules: [{ apiGroups: [""], resources: ["configmaps"], verbs: ["get"] }],
  });
  await admin.create({
    ...rbac,
    kind: "RoleBinding",
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "Role", name: "greeting" },
    subjects: [{ kind: "ServiceAccount", namespace: "default", name: "default" }],
  });
  await admin.create(configMap("greeting", { text: "hello from the cloud" }));
  const files = Object.entries(await kubectlFiles()).map(([mountPath, path], index) => ({
    name: `file-${index}`,
    mountPath,
    path,
  }));
  const container = { volumeMounts: files.map(({ name, mountPath }) => ({ name, mountPath, readOnly: true })) };
  const volumes = files.map(({ name, path }) => ({ name, hostPath: { path } }));
  await admin.create(pod("client", { nodeName: node.nodeName, container, spec: { volumes } }));
});
afterEach(({ task }) => {
  if (task.result?.state === "fail") console.log(node.hubService.logs, kubeProxy.service.logs.slice(-6000));
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

/** kubectl has no kubeconfig here, so it goes by the pod's environment, CA file and token. */
async function expectThePodToRead(source: "cloud" | "cache", environment = "") {
  const script = `${environment} kubectl get configmap greeting -o jsonpath={.data.text} -v=8`;
  const { stdout, stderr } = await node.runInPod("client", script);
  expect(stdout, stderr).toBe("hello from the cloud");
  expect(stderr.slice(stderr.lastIndexOf("/configmaps/greeting"))).toContain(`X-Edgehub-Source: ${source}`);
  return stderr;
}

async function expectPodsToLandOnTheHub(source: "cloud" | "cache") {
  const hubAddress = `${POD_ADDRESS}:${node.hub.ports.secure}`;
  await waitUntilRunning(node, ["client"]);
  expect(await expectThePodToRead(source)).toContain(`https://${hubAddress}/api/v1/`);

  await soon(() => kubeProxy.endpointsOf("kubernetes")).toEqual([hubAddress]);
  const clusterAddress = `KUBERNETES_SERVICE_HOST=${KUBERNETES_SERVICE_IP} KUBERNETES_SERVICE_PORT=443`;
  expect(await expectThePodToRead(source, clusterAddress)).toContain(`https://${KUBERNETES_SERVICE_IP}:443/api/v1/`);
}

test("kube-proxy programs only the pool's endpoints, and follows a change of topology", async () => {
  await soon(() => kubeProxy.endpointsOf("web")).toEqual([OWN, NEAR]);
  await annotate(BY_NODE);
  await soon(() => kubeProxy.endpointsOf("web")).toEqual([OWN]);
  await annotate({ "openyurt.io/topologyKeys": null });
  await soon(() => kubeProxy.endpointsOf("web")).toEqual([OWN, NEAR, FAR]);
  await annotate(BY_POOL);
  await soon(() => kubeProxy.endpointsOf("web")).toEqual([OWN, NEAR]);
});

test("a pod with its stock in-cluster configuration lands on the hub, and so does the cluster address", async () => {
  await expectPodsToLandOnTheHub("cloud");
});

test("after an offline reboot the pod still reads, and kube-proxy programs the pool's endpoints again", async () => {
  await node.link.cut();
  await node.powerCut();
  node.link.resetCounters();
  await node.powerOn();
  await soon(() => kubeProxy.endpointsOf("web")).toEqual([OWN, NEAR]);
  await expectPodsToLandOnTheHub("cache");
  expect(node.link.bytes).toBe(0);
});

test("with the link back, kube-proxy follows what changed in the pool meanwhile", async () => {
  await cp.admin.patch(nodeObject("far"), { metadata: { labels: { [POOL_LABEL]: "shop" } } });
  await node.link.restore();
  await soon(() => kubeProxy.endpointsOf("web")).toEqual([OWN, NEAR, FAR]);
});
