import { afterAll, beforeAll, expect, test } from "vitest";
import { problem, problemCodes } from "../certificates/setup.js";
import { allowJoining, approvePending } from "../certificates/signing.js";
import { type ControlPlane, type LabNode, startControlPlane, startNode, until } from "../lab/index.js";

let cp: ControlPlane;
let node: LabNode;

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  await allowJoining(cp);
  node = await startNode(cp);
});
afterAll(async () => {
  await node?.stop();
  await cp?.stop();
});

const link = async (name = "hub-dummy0") => (await node.run("ip", ["-oneline", "link", "show", name])).stdout;
const indexOf = async () => Number.parseInt(await link(), 10);

/** Whether a client in the node that verifies the certificate gets through to this address. */
async function serves(host = "169.254.2.1") {
  const options = JSON.stringify({ host, port: node.hub.ports.secure, ca: cp.ca.cert });
  const script = `require("tls").connect(${options}, () => process.exit(0))`;
  return (await node.run(process.execPath, ["-e", script])).code === 0;
}

async function startHub(...extra: string[]) {
  const { hubService } = node;
  const { args } = hubService;
  hubService.args = [...args, ...extra];
  hubService.start();
  hubService.args = args;
  await hubService.waitUntil(() => node.hub.isReady());
}

test("the interface comes with the serving certificate, which names its address and not the Node's", async () => {
  await problem(node.hub, "serving-certificate-pending");
  expect(await link()).toBe("");
  const [request] = await approvePending(cp, node.nodeName);
  await until(() => serves());
  const input = Buffer.from(request.spec.request, "base64").toString();
  const text = (await node.run("openssl", ["req", "-noout", "-text"], { input })).stdout;
  expect(text).toContain("IP Address:169.254.2.1");
  expect(text).not.toContain(node.address);
});

test("an interface that someone removes is made again", async () => {
  const before = await indexOf();
  await node.run("ip", ["link", "delete", "hub-dummy0"]);
  await until(() => serves());
  expect(await indexOf()).toBeGreaterThan(before);
});

test("a killed hub's interface is reused, and a clean stop removes it", async () => {
  const before = await indexOf();
  await node.hubService.kill();
  await startHub();
  expect([await indexOf(), await serves()]).toEqual([before, true]);
  expect(await node.hubService.stop()).toBe(0);
  expect(await link()).toBe("");
});

test("another's interface of that name is named as a problem, and left alone", async () => {
  await startHub("--dummy-if-name=eth0");
  expect((await problem(node.hub, "pod-interface-unavailable")).message).toContain("eth0");
  expect((await node.hub.request("GET", `/api/v1/nodes/${node.nodeName}`)).status).toBe(200);
  await node.hubService.stop();
  expect(await link("eth0")).toContain("UP");
});

test("with no right to make the interface, kubelet's port serves and the status says so", async () => {
  const { command, args } = node.hubService;
  const limited = node.addService("setpriv", ["--bounding-set=-net_admin", "--inh-caps=-net_admin", command, ...args]);
  expect((await problem(node.hub, "pod-interface-unavailable")).message).toContain("not permitted");
  expect((await node.hub.request("GET", `/api/v1/nodes/${node.nodeName}`)).status).toBe(200);
  await limited.stop();
  // It would be started again at the next boot.
  limited.args = ["--version"];
});

test("an IPv6 address works too", async () => {
  const { certFile, keyFile } = await cp.ca.issue({ commonName: "hub", hosts: ["fd00::2:1"] });
  await startHub("--dummy-if-ip=fd00::2:1", `--tls-cert-file=${certFile}`, `--tls-private-key-file=${keyFile}`);
  expect(await serves("fd00::2:1")).toBe(true);
  await node.hubService.stop();
});

test("after an offline reboot, the link-local address serves as soon as kubelet's port does", async () => {
  await node.link.cut();
  await node.reboot();
  await node.hubService.waitUntil(() => node.hub.isReady());
  expect(await serves()).toBe(true);
  expect((await problemCodes(node.hub)).filter((code) => /^(pod-interface|serving)/.test(code))).toEqual([]);
});
