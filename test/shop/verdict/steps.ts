/** What several rows do to their node. */
import { readFileSync, realpathSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import {
  findProgram,
  type Json,
  KUBERNETES_SERVICE_IP,
  type LabNode,
  type NodeService,
  pod,
  until,
} from "../../lab/index.js";
import type { Lab } from "./table.js";

/** Deletes the pod of this name, creates `object`, and waits until that runs. */
export async function replacePod({ cp, node }: Lab, object: Json): Promise<void> {
  const running = () => node.containers().filter(({ pod }) => pod === object.metadata.name);
  const before = running().map(({ id }) => id);
  await cp.admin.delete(object);
  await cp.admin.create(object);
  await until(() => running().some(({ id }) => !before.includes(id)), "the new pod to run", 120_000);
}

/** Starts the service again, with `flag` changed. Its value may follow `=`, or be the next argument. */
export async function restartWith(service: NodeService, flag: string, value: string): Promise<void> {
  await service.stop();
  const at = service.args.findIndex((arg) => arg.split("=")[0] === flag);
  if (service.args[at] === flag) service.args[at + 1] = value;
  else service.args[at] = `${flag}=${value}`;
  service.start();
}

export const containerdConfigOf = ({ node }: Lab) => node.containerd.args[0].replace("--config=", "");

export async function editContainerd(lab: Lab, edit: (text: string) => string): Promise<void> {
  const { node } = lab;
  writeFileSync(containerdConfigOf(lab), edit(readFileSync(containerdConfigOf(lab), "utf8")));
  await node.containerd.stop();
  node.containerd.start();
  await until(async () => (await node.run("ctr", ["version"])).code === 0, "containerd to answer");
}

/** Gives the hub an empty cache. Kubelet goes on running, so it does not ask again for what it read once. */
export async function emptyCache({ node }: Lab): Promise<void> {
  await restartWith(node.hubService, "--disk-cache-path", `${node.hubCacheDir}-new`);
  await node.hubService.waitUntil(() => node.hub.isReady());
}

/** Whether the pod `coredns` answers for a Service, which it does only once it has read the API. */
export async function resolves(node: LabNode): Promise<boolean> {
  const { stdout } = await node.runInPod("coredns", "nslookup -type=a kubernetes.default.svc.cluster.local 127.0.0.1");
  return stdout.includes("Name:");
}

export async function replaceCoreDns(lab: Lab): Promise<void> {
  const { apiVersion, kind, metadata, spec } = await lab.cp.admin.get(pod("coredns"));
  await replacePod(lab, { apiVersion, kind, metadata: { name: metadata.name, labels: metadata.labels }, spec });
}

/** What kube-proxy does before the install: it routes the `kubernetes` Service to the API server. */
export async function routeServiceToCloud(node: LabNode): Promise<void> {
  const toCloud = `-d ${KUBERNETES_SERVICE_IP} -p tcp -j DNAT --to-destination ${node.link.host}:${node.link.port}`;
  // A node with an /etc of its own lacks the link that names the host's iptables.
  const iptables = `${realpathSync(findProgram("iptables"))} iptables`;
  const script = `ip route replace ${KUBERNETES_SERVICE_IP} via ${node.hostAddress}
    ${iptables} -t nat -A PREROUTING ${toCloud}
    ${iptables} -t nat -A OUTPUT ${toCloud}
    ${iptables} -t nat -A POSTROUTING -s ${node.podCidr} -d ${node.link.host} -j MASQUERADE`;
  expect(await node.run("sh", ["-ec", script])).toMatchObject({ code: 0 });
}
