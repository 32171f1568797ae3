import { writeFileSync } from "node:fs";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readCsr } from "../../src/controller/csr-contents.js";
import {
  Client,
  type ControlPlane,
  clusterRoleBinding,
  endpointSlice,
  type Json,
  KUBERNETES_SERVICE_IP,
  node,
  secret,
  startControlPlane,
  until,
} from "../lab/index.js";
import { eventsAbout, type RunningController, startController } from "./rig.js";

const CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const TOKEN = "abcdef.0123456789abcdef";
const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const [OWN, OTHERS, PUBLISHED, BALANCER] = ["192.0.2.1", "192.0.2.2", "192.0.2.100", "192.0.2.101"];
const NAMES = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];

let cp: ControlPlane;
let controller: RunningController;
const requesters: Record<string, Client> = {};

const registerNode = (name, addresses) =>
  cp.admin.create({
    ...node(name),
    status: { addresses: addresses.map((address) => ({ type: "InternalIP", address })) },
  });

beforeAll(async () => {
  cp = await startControlPlane();
  // Both addresses are the API server's: one that it publishes, and one that only its certificate names.
  await cp.admin.apply(endpointSlice("kubernetes", "kubernetes", [{ addresses: [PUBLISHED] }]));
  const { cert, key } = await cp.ca.issue({ commonName: "kube-apiserver", hosts: ["127.0.0.1", BALANCER] });
  const fileOf = (flag) => cp.apiServer.args.find((arg) => arg.startsWith(flag))?.slice(flag.length);
  writeFileSync(fileOf("--tls-cert-file="), cert);
  writeFileSync(fileOf("--tls-private-key-file="), key);
  await cp.restartApiServer();
  await registerNode("edge", [OWN, "2001:db8::1", OTHERS, PUBLISHED, BALANCER, "169.254.77.7", "2001:db8::2"]);
  await registerNode("other", [OTHERS, "2001:DB8:0::2"]);
  const fields = {
    "token-id": TOKEN.slice(0, 6),
    "token-secret": TOKEN.slice(7),
    "usage-bootstrap-authentication": "true",
  };
  await cp.admin.create({
    ...secret("bootstrap-token-abcdef", fields, { namespace: "kube-system" }),
    type: "bootstrap.kubernetes.io/token",
  });
  await cp.admin.create(
    clusterRoleBinding("joining", "system:node-bootstrapper", [{ kind: "Group", name: "system:bootstrappers" }]),
  );
  for (const name of ["edge", "other", "unborn"]) requesters[name] = await cp.nodeClient(name);
  Object.assign(requesters, { admin: cp.admin, token: new Client({ url: cp.url, ca: cp.ca.cert, token: TOKEN }) });
  controller = await startController(cp);
});
afterAll(async () => {
  await controller?.program.stop();
  await cp?.stop();
});

async function signingRequest({ cn = ["system:node:edge"], o = ["system:nodes"], names = [], extensions = [] }: Json) {
  const alternatives = names.map((value) => ({
    type: isIP(value) ? "ip" : value.includes("/") ? "url" : "dns",
    value,
  }));
  return x509.Pkcs10CertificateRequestGenerator.create({
    name: [...o.map((each) => ({ O: [each] })), ...cn.map((each) => ({ CN: [each] }))],
    keys: await crypto.subtle.generateKey(ALGORITHM, false, ["sign", "verify"]),
    signingAlgorithm: ALGORITHM,
    extensions: [...(names.length ? [new x509.SubjectAlternativeNameExtension(alternatives)] : []), ...extensions],
  });
}

async function submit({ by = "edge", signer, usages, ...contents }: Json): Promise<string> {
  const request = btoa((await signingRequest(contents)).toString("pem"));
  const body = { metadata: { generateName: "csr-" }, spec: { signerName: `kubernetes.io/${signer}`, usages, request } };
  const answer = await requesters[by].request("POST", CSRS, { body });
  expect(answer.status, answer.text).toBe(201);
  return answer.json.metadata.name;
}

const conditionsOf = async (name) => (await cp.admin.get(`${CSRS}/${name}`)).status.conditions?.map(({ type }) => type);
const firstEvent = (name) => until(async () => (await eventsAbout(cp, name))[0], `an Event about ${name}`);

const serving = (...names) => ({ signer: "kubelet-serving", usages: ["digital signature", "server auth"], names });
const client = { signer: "kube-apiserver-client-kubelet", usages: ["digital signature", "client auth"] };
const yurtClient = {
  signer: "kube-apiserver-client",
  usages: [...client.usages, "key encipherment"],
  o: ["openyurt:yurthub", "system:nodes"],
};

test.each([
  [
    "all that a hub serves at",
    serving(...NAMES, KUBERNETES_SERVICE_IP, "169.254.2.1", "fd00::2:1", "127.0.0.1", "::1", OWN, "2001:db8::1"),
  ],
  ["a node's renewal", client],
  ["a renewal in YurtHub's form", yurtClient],
  ["a first join", { ...yurtClient, by: "token", cn: ["system:node:new"] }],
])("approved: %s", async (_what, csr) => {
  const name = await submit(csr);
  expect(await firstEvent(name)).toMatchObject({ type: "Normal", reason: "CertificateApproved" });
  expect(await conditionsOf(name)).toEqual(["Approved"]);
});

test.each([
  ["the API server's published address, though the node lists it", serving(PUBLISHED), "address of the API server"],
  [
    "an address in the API server's certificate, though the node lists it",
    serving(BALANCER),
    "address of the API server",
  ],
  ["the same, spelled as IPv6", serving("::ffff:c000:265"), `${BALANCER} is an address of the API server`],
  ["another node's address, though the node lists it", serving(OWN, OTHERS), "address of node other"],
  ["another node's address in another spelling", serving("2001:db8::2"), "address of node other"],
  ["an address that the node does not list", serving("192.0.2.9"), "not among the addresses"],
  ["a link-local address that is not the hubs'", serving("169.254.77.7"), "link-local"],
  ["the API server's real name", serving(...NAMES, "api.example.com"), "not a name of the kubernetes Service"],
  ["a wildcard name", serving("*.default.svc"), "not a name of the kubernetes Service"],
  ["a URI", serving(OWN, "spiffe://example.com/x"), "neither"],
  [
    "a serving certificate that is a client's too",
    { ...serving(OWN), usages: [...client.usages, "server auth"] },
    "usages",
  ],
  ["a serving certificate by token", { ...serving(OWN), by: "token" }, "only node edge may"],
  [
    "an authority's certificate",
    { ...serving(OWN), extensions: [new x509.BasicConstraintsExtension(true)] },
    "extension",
  ],
  ["another node's identity", { ...yurtClient, by: "token" }, "only for a first join"],
  ["a node's identity for someone who is no node", { ...client, by: "admin" }, "only node edge may"],
  ["a further group", { ...yurtClient, o: ["system:nodes", "admins"] }, 'organization "admins"'],
  ["no group", { ...client, o: [] }, "lacks the organization"],
  ["a user's name", { ...yurtClient, cn: ["alice"] }, "common name"],
  ["two common names", { ...yurtClient, cn: ["system:node:edge", "alice"] }, "common name"],
  ["a client certificate with an address", { ...client, names: [OWN] }, "no names or addresses"],
])("left pending, with an Event that says why: %s", async (_what, csr, why) => {
  const name = await submit(csr);
  expect(await firstEvent(name)).toMatchObject({ type: "Warning", message: expect.stringContaining(why) });
  expect(await conditionsOf(name)).toBeUndefined();
});

test("a request that came before its Node is approved once the Node is there", async () => {
  const name = await submit({ ...serving("192.0.2.3"), by: "unborn", cn: ["system:node:unborn"] });
  expect((await firstEvent(name)).message).toContain("not registered");
  await registerNode("unborn", ["192.0.2.3"]);
  await until(() => conditionsOf(name));
  expect(await conditionsOf(name)).toEqual(["Approved"]);
});

test("a request is not believed with a wrong signature, or beside a second one", async () => {
  const csr = await signingRequest({});
  const faultOf = async (pem) => (await readCsr(btoa(pem))).fault;
  const altered = Buffer.from(csr.rawData.slice(0));
  altered.write("EDGE", altered.indexOf("edge"));
  expect(await faultOf(csr.toString("pem"))).toBeUndefined();
  expect(await faultOf(new x509.Pkcs10CertificateRequest(altered).toString("pem"))).toContain("signature is not");
  expect(await faultOf(`${csr.toString("pem")}\n${csr.toString("pem")}`)).toContain("exactly one");
});
