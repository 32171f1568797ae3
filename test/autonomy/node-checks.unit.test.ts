import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer as createHttp2Server } from "node:http2";
import { type AddressInfo, connect, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { connectionsAround, endpoint, socketsOf } from "../../src/autonomy/node-checks/connections.js";
import { networkIssues } from "../../src/autonomy/node-checks/network-plugin.js";
import { PullRecords } from "../../src/autonomy/node-checks/pull-records.js";
import { mayBeAtSite } from "../../src/autonomy/node-checks/registries.js";
import type { PodInfo } from "../../src/autonomy/pod-info.js";
import { GrpcSocket } from "../../src/container-runtime/grpc-socket.js";
import { registryOf } from "../../src/container-runtime/index.js";
import { scratchDir } from "../lab/scratch.js";

const POD = { name: "shop/web", namespace: "shop", stage: "running", pullSecrets: ["pull"] } as PodInfo;
const sha256 = (text: string) => createHash("sha256").update(text).digest("hex");
const calico = (ipam: string) => ({ plugins: [{ type: "calico", ipam: { type: ipam } }, { type: "portmap" }] });

test.for([
  ["Calico with host-local", calico("host-local"), []],
  ["Flannel", { plugins: [{ type: "flannel", delegate: {} }] }, []],
  ["Calico IPAM", calico("calico-ipam"), ["ipam-needs-cloud"]],
  ["Calico IPAM under Multus", { type: "multus", delegates: [calico("calico-ipam")] }, ["ipam-needs-cloud"]],
  ["Cilium", { plugins: [{ type: "cilium-cni" }] }, ["ipam-needs-cloud"]],
  ["a plugin that the hub does not know", { type: "kube-ovn" }, ["not-checked"]],
  ["a file that is not JSON", "{", ["not-checked"]],
] as const)("the first file of the CNI folder decides: %s", async ([, network, codes]) => {
  const folder = scratchDir("cni");
  writeFileSync(join(folder, "10-first.conflist"), typeof network === "string" ? network : JSON.stringify(network));
  writeFileSync(join(folder, "20-unused.conf"), JSON.stringify(calico("whereabouts")));
  expect((await networkIssues([POD], { PluginConfDir: folder })).map(({ code }) => code)).toEqual(codes);
});

test.for([
  ["nginx", false],
  ["team/web:1", false],
  ["registry.example.com:5000/web", false],
  ["[2001:db8::1]:5000/web", false],
  ["localhost/web", true],
  ["192.168.1.5:5000/web", true],
  ["registry.shop.internal/web", true],
  ["mirrored.example.com/web", true],
] as const)("whether the registry of %s may be at the site: %s", async ([image, expected]) => {
  const configPath = scratchDir("hosts");
  mkdirSync(join(configPath, "mirrored.example.com"));
  writeFileSync(join(configPath, "mirrored.example.com/hosts.toml"), '[host."http://10.0.0.2:5000"]\n');
  expect(await mayBeAtSite(registryOf(image), { registry: { configPath } })).toBe(expected);
});

test.for([
  ["1.35 verifies by default", 35, {}, "new", ["pull-secret-unverified"]],
  ["1.34 does not", 34, {}, "new", []],
  ["the gate may be turned off", 35, { featureGates: { KubeletEnsureSecretPulledImages: false } }, "new", []],
  ["the same password counts, as Go writes it", 35, {}, "a<b", []],
  ["settings that cannot be read are named", 35, undefined, "new", ["not-checked"]],
] as const)("a replaced pull Secret: %s", async ([, kubeletMinor, own, password, codes]) => {
  const rootDir = scratchDir("kubelet");
  const kubernetesSecrets = [{ uid: "old", credentialHash: sha256('{"username":"shop","password":"a\\u003cb"}') }];
  mkdirSync(join(rootDir, "image_manager/pulled"), { recursive: true });
  const record = { credentialMapping: { "r.example:5000/web": { kubernetesSecrets } } };
  writeFileSync(join(rootDir, `image_manager/pulled/sha256-${sha256("id")}`), JSON.stringify(record));
  const settings = async () =>
    own ? { rootDir, config: {}, featureGates: {}, runtimeEndpoint: "", ...own } : Promise.reject(new Error("denied"));
  const data = new Map([[".dockerconfigjson", JSON.stringify({ auths: { r: { auth: btoa(`shop:${password}`) } } })]]);
  const records = new PullRecords({ settings }, { kubeletMinor, readSecret: () => ({ uid: "new", data }) });
  const issues = await records.issuesOf(POD, "r.example:5000/web:1", { id: "id", digests: [] });
  expect(issues.map(({ code }) => code)).toEqual(codes);
});

test.runIf(process.platform === "linux")("a process's connection is found with its other end", async () => {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  const client = connect(port, "127.0.0.1");
  onTestFinished(() => {
    client.destroy();
    server.close();
  });
  await once(client, "connect");
  const found = (await connectionsAround("self")).find(({ remote }) => remote === endpoint("::ffff:7f00:1", port));
  expect(await socketsOf("self")).toContain(found?.inode);
});

test("a runtime that is silent, is something else or comes late gives a short cause, and is tried again", async () => {
  const path = join(scratchDir("cri"), "socket");
  const socket = new GrpcSocket(async () => path);
  const call = (method: string) => socket.call(method, Buffer.alloc(0), method === "/silent" ? 50 : 10_000);
  await expect(call("/any")).rejects.toThrow(/^connect ENOENT/);
  const server = createHttp2Server((request, response) => {
    if (request.url === "/web") response.end("hello");
  }).listen(path);
  onTestFinished(() => void server.close());
  await once(server, "listening");
  await expect(call("/silent")).rejects.toThrow("it did not answer in time");
  await expect(call("/web")).rejects.toThrow("it does not speak gRPC");
});
