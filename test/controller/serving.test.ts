import { beforeAll, expect, test } from "vitest";
import { problem, servedCertificate } from "../certificates/setup.js";
import { requestsOf } from "../certificates/signing.js";
import { useCloud } from "../hub/setup.js";
import { node, until } from "../lab/index.js";
import { startController } from "./rig.js";

const cloud = useCloud({ controllerManager: true });

beforeAll(async () => {
  const { program } = await startController(cloud.cp);
  return () => program.kill();
});

const register = (name, ...addresses) =>
  cloud.cp.admin.create({
    ...node(name),
    status: { addresses: addresses.map((address) => ({ type: "InternalIP", address })) },
  });

const namesServedBy = async (hub) =>
  (await until(() => servedCertificate(hub, cloud.cp.ca.cert), "a serving certificate", 60_000)).subjectaltname;

test("two shops with one LAN address both get a serving certificate, and pods accept it as the API server's", async () => {
  const { cp } = cloud;
  const shops = ["shop-1", "shop-2"];
  for (const name of shops) await register(name, "192.0.2.1");
  const token = await cp.serviceAccountToken("default", "default");
  for (const nodeName of shops) {
    const { hub } = await cloud.site({ nodeName });
    expect(await namesServedBy(hub)).not.toContain("192.0.2.1");
    const asPod = hub.secure({ ca: cp.ca.cert, token, serverName: "kubernetes.default.svc" });
    await until(async () => (await asPod.request("GET", "/version")).status === 200, "the pods' port to answer");
    const requests = await requestsOf(cp, nodeName);
    expect(requests.map(({ spec, status }) => [spec.signerName, status.conditions[0].reason])).toEqual([
      ["kubernetes.io/kubelet-serving", "EdgeHubApproved"],
    ]);
  }
});

test("a hub that listens at every address asks again without the one that another Node has", async () => {
  await register("wide", "192.0.2.2", "192.0.2.3");
  await register("wide-twin", "192.0.2.2");
  const { hub } = await cloud.site({ nodeName: "wide", args: ["--bind-proxy-address=0.0.0.0"] });
  const names = await namesServedBy(hub);
  expect(names).toContain("192.0.2.3");
  expect(names).not.toContain("192.0.2.2");
});

test("a shared address in --node-ip is named with its owner, and the hint works", async () => {
  await register("named", "192.0.2.4");
  await register("named-twin", "192.0.2.4");
  const site = await cloud.site({ nodeName: "named", args: ["--node-ip=192.0.2.4"] });
  const { cure } = await until(async () => {
    const pending = await problem(site.hub, "serving-certificate-pending");
    return pending.message.includes("192.0.2.4 is an address of node named-twin") && pending;
  });
  expect(cure).toContain("take the address out of --node-ip");
  expect(cure).not.toContain("kubectl certificate approve");
  await site.stop();
  const { hub } = await cloud.site({ nodeName: "named" });
  expect(await namesServedBy(hub)).toContain("169.254.2.1");
});
