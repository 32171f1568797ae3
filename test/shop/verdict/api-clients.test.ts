import { expect, onTestFinished, test } from "vitest";
import { annotate, SWITCH, untilCondition } from "../../autonomy/fixtures.js";
import { approvePending } from "../../certificates/signing.js";
import { kubeadmNode } from "../../kubelet/kubeadm-node.js";
import {
  deployCoreDns,
  EDGEHUB,
  pod,
  startControlPlane,
  until,
  waitUntilReported,
  waitUntilRunning,
} from "../../lab/index.js";
import { replaceCoreDns, resolves, restartWith, routeServiceToCloud } from "./steps.js";
import { type Lab, verdictTable } from "./table.js";

async function pointKubeletAt({ node }: Lab, kubeconfig: string): Promise<void> {
  await restartWith(node.kubelet, "--kubeconfig", kubeconfig);
  await node.waitUntilReady();
}

verdictTable(
  "pods that were started before the hub",
  {
    async prepare(lab) {
      await routeServiceToCloud(lab.node);
      await pointKubeletAt(lab, lab.node.kubeconfig);
    },
    beforeVerdict: (lab) => pointKubeletAt(lab, lab.node.hub.kubeconfig),
  },
  [
    {
      title: "CoreDNS, which still reads the API past the hub",
      pod: "coredns",
      arrange: ({ cp, node }) => deployCoreDns(cp, node),
      works: ({ node }) => resolves(node),
      named: {
        code: "bypasses-hub",
        hint: /restart the pod while the link is up/,
        async failure({ node }) {
          const { ready, problems } = (await node.hub.status()).autonomy;
          return !ready && problems.some(({ code, pod }) => code === "not-on-disk" && pod === "default/coredns");
        },
        followHint: replaceCoreDns,
      },
    },
    {
      title: "a pod that has a token and never uses it",
      pod: "plain",
      arrange: ({ cp, node }) => cp.admin.create(pod("plain", { nodeName: node.nodeName })),
    },
  ],
);

test("edgehub install lists the pods that bypass the hub, and --replace-pods gets them through a reboot", async () => {
  const cp = await startControlPlane({ controllerManager: true });
  onTestFinished(() => cp.stop());
  await cp.admin.applyFile(new URL("../../../deploy/hub-rbac.yaml", import.meta.url));
  const { node, root, systemd, heartbeat, stop } = await kubeadmNode(cp, { nodeLeaseDurationSeconds: 10 });
  onTestFinished(stop);
  await systemd.boot();
  await heartbeat();
  await routeServiceToCloud(node);
  // The hub's unit may not see whose a connection in the host's network is.
  await cp.admin.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: "host" } });
  await deployCoreDns(cp, node, { namespace: "host", name: "on-host", spec: { hostNetwork: true } });
  await cp.admin.delete("/api/v1/namespaces/host/services/kube-dns");
  await deployCoreDns(cp, node);
  await cp.admin.create(pod("plain", { nodeName: node.nodeName }));
  await waitUntilRunning(node, ["coredns", "on-host", "plain"]);
  await waitUntilReported(cp, node);
  const plainContainer = () => node.containers().find((each) => each.pod === "plain").id;
  const plainBefore = plainContainer();

  const { proxy, serve } = node.hub.ports;
  const flags = [
    `--root=${root.dir}`,
    `--systemctl=${systemd.systemctl}`,
    `--proxy-port=${proxy}`,
    `--serve-port=${serve}`,
  ];
  const options = { timeoutMs: 200_000, env: { NODE_EXTRA_CA_CERTS: undefined } };
  const install = (...args: string[]) => node.run(process.execPath, [EDGEHUB, "install", ...flags, ...args], options);
  const listed = ({ stdout }: { stdout: string }) =>
    stdout.match(/(?<=^to do: )\S+\/\S+ reads the API \w+|^not checked.*/gm) ?? [];

  expect(listed(await install())).toEqual(["default/coredns reads the API and", "host/on-host reads the API and"]);
  const tooEarly = await install("--replace-pods", "--timeout=1s");
  expect(tooEarly).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/not all pods were replaced.*cannot use the hub/),
  });

  await approvePending(cp, node.nodeName);
  await until(async () => (await node.hub.status()).problems.length === 0, "the serving certificate");
  const bypassing = ["default/coredns reads the API past", "host/on-host reads the API past"];
  await expect.poll(async () => listed(await install()), { timeout: 30_000 }).toEqual(bypassing);
  const replaced = await install("--replace-pods");
  expect(replaced).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("replace the containers of host/on-host"),
  });
  await expect.poll(async () => listed(await install()), { timeout: 30_000 }).toEqual([]);
  expect(plainContainer()).toBe(plainBefore);

  await annotate(cp, node.nodeName, { [SWITCH]: "true" });
  await waitUntilReported(cp, node);
  expect((await untilCondition(cp, node.nodeName, "True")).message ?? "").toBe("");
  await node.link.cut();
  await node.powerCut();
  await systemd.boot();
  await until(() => resolves(node), "DNS to work offline", 180_000);
}, 600_000);
