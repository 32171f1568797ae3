/** A rotation of the cluster's CA by Kubernetes' manual steps. The tests are its stages, and run in order. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  type CertificateAuthority,
  type ControlPlane,
  createCa,
  type Hub,
  type Link,
  node,
  scratchDir,
  service,
  startControlPlane,
  startHub,
  startLink,
  until,
  writeKubeconfig,
} from "../lab/index.js";
import { problem, problemCodes, servedCertificate } from "./setup.js";
import { allowJoining, approvePending, bootstrapToken, caHash } from "./signing.js";

const KEPT = "/api/v1/namespaces/default/services/kept";
const dir = scratchDir("rotation");
const file = (name: string) => join(dir, name);
let cp: ControlPlane;
let oldCa: CertificateAuthority;
let newCa: CertificateAuthority;
/** It signs the lab's own clients, so that they work at every stage. */
let labCa: CertificateAuthority;
const sites: Record<string, { hub: Hub; link: Link }> = {};

async function writeServerFiles(trusted: CertificateAuthority[], signer: CertificateAuthority, server = signer) {
  const bundle = trusted.map(({ cert }) => cert).join("");
  const serving = await server.issue({ commonName: "kube-apiserver", hosts: ["127.0.0.1"] });
  writeFileSync(file("root-ca"), bundle);
  writeFileSync(file("client-ca"), bundle + labCa.cert);
  writeFileSync(file("signer"), signer.cert);
  writeFileSync(file("signer-key"), signer.key);
  writeFileSync(file("serving"), serving.cert + serving.key);
}

async function restartControlPlane() {
  await cp.controllerManager.kill();
  await cp.restartApiServer();
  await cp.controllerManager.start();
}

async function writeNodeKubeconfig(name: string, url: string, ca: string, issuer: CertificateAuthority) {
  const { cert, key } = await issuer.issue({ commonName: `system:node:${name}`, groups: ["system:nodes"] });
  return writeKubeconfig({ url, ca, cert, key }, file(name));
}

const joinFlags = async (link: Link, ca: CertificateAuthority) => [
  `--server-addr=${link.url}`,
  `--join-token=${await bootstrapToken(cp)}`,
  `--discovery-token-ca-cert-hash=${caHash(ca.cert)}`,
];
const caCopyOf = (hub: Hub) => readFileSync(join(hub.rootDir, "pki/ca.crt"), "utf8");

async function expectCacheKept({ hub, link }: { hub: Hub; link: Link }) {
  await link.cut();
  await hub.waitForLink("offline");
  const { status, headers } = await hub.request("GET", KEPT);
  expect([status, headers["x-edgehub-source"]]).toEqual([200, "cache"]);
}

beforeAll(async () => {
  // kubeadm gives every CA the same name.
  [oldCa, newCa, labCa] = [await createCa("kubernetes"), await createCa("kubernetes"), await createCa()];
  await writeServerFiles([oldCa], oldCa);
  cp = await startControlPlane({
    ca: { ...labCa, cert: oldCa.cert + newCa.cert + labCa.cert },
    apiServerArgs: [
      `--client-ca-file=${file("client-ca")}`,
      `--tls-cert-file=${file("serving")}`,
      `--tls-private-key-file=${file("serving")}`,
    ],
    controllerManager: [
      `--root-ca-file=${file("root-ca")}`,
      `--cluster-signing-cert-file=${file("signer")}`,
      `--cluster-signing-key-file=${file("signer-key")}`,
    ],
  });
  await allowJoining(cp, oldCa.cert);
  await cp.admin.create(service("kept"));
  for (const nodeName of ["given", "joined", "given-away", "joined-away"]) {
    await cp.admin.apply(node(nodeName));
    const link = await startLink(cp.port);
    const options = nodeName.startsWith("given")
      ? { kubeconfig: await writeNodeKubeconfig(nodeName, link.url, oldCa.cert, oldCa) }
      : { kubeconfig: "", args: await joinFlags(link, oldCa) };
    const hub = await startHub({ ...options, nodeName });
    sites[nodeName] = { hub, link };
    await hub.waitForLink("online");
    expect((await hub.request("GET", KEPT)).status).toBe(200);
    await approveServing(nodeName, oldCa);
    if (nodeName.endsWith("away")) await link.cut();
  }
}, 180_000);

afterAll(async () => {
  for (const { hub, link } of Object.values(sites)) await Promise.all([hub.kill(), link.stop()]);
  await cp?.stop();
});

async function approveServing(nodeName: string, ca: CertificateAuthority) {
  await approvePending(cp, nodeName, "Approved", "serving");
  await until(() => servedCertificate(sites[nodeName].hub, ca.cert), "a serving certificate from that CA");
}

test("once both CAs are trusted, a hub loads the bundle and gets certificates from the new CA", async () => {
  const { given, joined } = sites;
  await writeServerFiles([oldCa, newCa], newCa, oldCa);
  await restartControlPlane();
  await writeNodeKubeconfig("given", given.link.url, oldCa.cert + newCa.cert, newCa);
  await until(() => caCopyOf(joined.hub) === oldCa.cert + newCa.cert, "the joined hub to hold both CAs");
  for (const name of ["given", "joined"]) await approveServing(name, newCa);
}, 120_000);

test("once the old CA is removed, the hubs are online, trust only the new one, and have their cache", async () => {
  const { given, joined } = sites;
  await writeServerFiles([newCa], newCa);
  await restartControlPlane();
  await writeNodeKubeconfig("given", given.link.url, newCa.cert, newCa);
  await until(() => caCopyOf(joined.hub) === newCa.cert, "the joined hub to drop the old CA");
  for (const site of [given, joined]) {
    await until(async () => (await site.hub.request("GET", "/version")).headers["x-edgehub-source"] === "cloud");
    await until(async () => !(await problemCodes(site.hub)).some((code) => /certificate|credentials/.test(code)));
    await expectCacheKept(site);
  }
}, 120_000);

test.for(["given-away", "joined-away"])(
  "%s, which missed the rotation, names the problem, keeps its cache, and can be fixed",
  { timeout: 120_000 },
  async (name) => {
    const { hub, link } = sites[name];
    await link.restore();
    const { message } = await problem(hub, "server-certificate-untrusted");
    expect(message).toContain(name === "given-away" ? "the kubeconfig" : "pki/ca.crt");
    expect((await hub.request("GET", KEPT)).status).toBe(200);

    if (name === "given-away") await writeNodeKubeconfig(name, link.url, newCa.cert, newCa);
    else {
      await allowJoining(cp, newCa.cert);
      await hub.restart({ args: await joinFlags(link, newCa) });
    }
    await hub.waitForLink("online");
    await problem(hub, "serving-certificate-untrusted");
    await approveServing(name, newCa);
    await until(async () => !(await problemCodes(hub)).some((code) => /certificate|credentials/.test(code)));
    await expectCacheKept(sites[name]);
  },
);
