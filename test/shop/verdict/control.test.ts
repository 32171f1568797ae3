import { expect, onTestFinished, test } from "vitest";
import {
  configMap,
  deployCoreDns,
  deployKubeProxy,
  pod,
  runEdgehub,
  startControlPlane,
  startNode,
  until,
  waitUntilRunning,
} from "../../lab/index.js";
import { emptyCache, resolves } from "./steps.js";
import { verdictTable } from "./table.js";

verdictTable("the control", {}, [
  {
    title: "a pod with a ConfigMap and a token",
    pod: "plain",
    async arrange({ cp, node }) {
      await cp.admin.create(configMap("plain", { setting: "on" }));
      const script = "cat /config/plain/setting; echo; exec sleep 86400";
      await cp.admin.create(pod("plain", { nodeName: node.nodeName, configMaps: ["plain"], script }));
    },
    works: ({ node }) => node.podOutput("plain") === "on\n",
  },
  {
    title: "CoreDNS, which reads the API through the hub",
    pod: "coredns",
    arrange: ({ cp, node }) => deployCoreDns(cp, node),
    works: ({ node }) => resolves(node),
  },
  {
    title: "kube-proxy, which does so from the host's network",
    pod: "kube-system/kube-proxy",
    arrange: ({ cp, node }) => deployKubeProxy(cp, node, { name: "kube-proxy" }),
    works: async ({ node }) => (await node.run("iptables-save", ["-t", "nat"])).stdout.includes("default/kube-dns"),
  },
]);

// This is not a row, as a hub with no link cannot write the condition.
test("an empty cache with no link: named, and the pod stays down until the hint is followed", async () => {
  const cp = await startControlPlane();
  onTestFinished(() => cp.stop());
  const node = await startNode(cp);
  onTestFinished(() => node.stop());
  await cp.admin.create(pod("plain", { nodeName: node.nodeName }));
  await waitUntilRunning(node, ["plain"]);
  await node.link.cut();
  await emptyCache({ cp, node });
  const status = () => runEdgehub(["status", `--serve-port=${node.hub.ports.serve}`]);
  const named = { code: 3, stdout: expect.stringMatching(/would NOT survive.*\[cache-empty\].*bring the link up/s) };
  await expect.poll(status, { timeout: 30_000 }).toMatchObject(named);

  await node.powerCut();
  const logStart = node.kubelet.logs.length;
  await node.powerOn();
  await until(() => /Unable to register node|failed to list \*v1\.Node/.test(node.kubelet.logs.slice(logStart)));
  expect(node.containers()).toEqual([]);

  await node.link.restore();
  await waitUntilRunning(node, ["plain"]);
  expect((await status()).stdout).not.toContain("cache-empty");
});
