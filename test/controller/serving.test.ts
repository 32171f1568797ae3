import { expect, onTestFinished, test } from "vitest";
import { node, startControlPlane, startSite, until } from "../lab/index.js";
import { startController } from "./rig.js";

test("a hub gets its serving certificate through the controller, and pods accept it as the API server's", async () => {
  const cp = await startControlPlane({ controllerManager: true });
  onTestFinished(() => cp.stop());
  const { program } = await startController(cp);
  onTestFinished(() => program.kill());
  await cp.admin.create({ ...node("edge"), status: { addresses: [{ type: "InternalIP", address: "192.0.2.1" }] } });
  const site = await startSite(cp, { nodeName: "edge" });
  onTestFinished(() => site.stop());

  const token = await cp.serviceAccountToken("default", "default");
  const asPod = site.hub.secure({ ca: cp.ca.cert, token, serverName: "kubernetes.default.svc" });
  const logs = () => `the pods' port to answer:\n${site.hub.logs}\n${program.logs}`;
  await until(async () => (await asPod.request("GET", "/version")).status === 200, logs, 60_000);
  const { items } = await cp.admin.get("/apis/certificates.k8s.io/v1/certificatesigningrequests");
  expect(items.map(({ spec, status }) => [spec.signerName, status.conditions[0].reason])).toEqual([
    ["kubernetes.io/kubelet-serving", "EdgeHubApproved"],
  ]);
});
