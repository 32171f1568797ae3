import type { Json } from "./client.js";
import type { ControlPlane } from "./control-plane.js";
import type { LabNode } from "./node/node.js";
import { configMap, pod, secret, serviceAccount } from "./objects.js";
import { until } from "./until.js";

const START_LIMIT_MS = 120_000;

/** Pods that each mount a ConfigMap, a Secret and a projected token of their own, and print all three as they start. */
export async function deployReaders(
  cp: ControlPlane,
  node: LabNode,
  count: number,
  audience = "lab",
): Promise<string[]> {
  const names = Array.from({ length: count }, (_, index) => `${node.nodeName}-reader-${index}`);
  await cp.admin.apply(serviceAccount("reader"));
  for (const name of names) {
    await cp.admin.create(configMap(name, { setting: `setting-of-${name}` }));
    await cp.admin.create(secret(name, { password: `password-of-${name}` }));
    const reader = pod(name, {
      nodeName: node.nodeName,
      configMaps: [name],
      secrets: [name],
      script: `echo $(cat /config/*/setting) $(cat /secret/*/password) $(cat /token/token); exec sleep 86400`,
      spec: { serviceAccountName: "reader" },
    });
    const token = { serviceAccountToken: { path: "token", audience } };
    reader.spec.volumes.push({ name: "token", projected: { sources: [token] } });
    reader.spec.containers[0].volumeMounts.push({ name: "token", mountPath: "/token" });
    await cp.admin.create(reader);
  }
  return names;
}

/** What a reader found in its files. Asks the node, not the cloud. */
export async function readerFiles(node: LabNode, name: string) {
  const line = await until(() => node.podOutput(name), `${name} to print its files`);
  const [setting, password, token] = line.trim().split(" ");
  return { setting, password, token };
}

/** Asks the node, not the cloud. */
export async function waitUntilRunning(node: LabNode, pods: string[]): Promise<void> {
  const missing = () => {
    const running = new Set(node.containers().map((container) => container.pod));
    return pods.filter((name) => !running.has(name));
  };
  const what = () =>
    `${missing()} to run. Kubelet:\n${node.kubelet.logs.slice(-3000)}\nHub:\n${node.hubService.logs.slice(-2000)}`;
  await until(() => missing().length === 0, what, START_LIMIT_MS);
}

/** Waits until the cloud shows as ready just the containers that now run on the node, and returns their pods. */
export function waitUntilReported(cp: ControlPlane, node: LabNode): Promise<Json[]> {
  return until(
    async () => {
      const { items } = await cp.admin.get(`/api/v1/pods?fieldSelector=spec.nodeName=${node.nodeName}`);
      const running = new Set(node.containers().map(({ id }) => `containerd://${id}`));
      const isCurrent = (status: Json) => status.ready && running.has(status.containerID);
      return items.every((each: Json) => each.status.containerStatuses?.every(isCurrent)) && items;
    },
    `the cloud to know of the containers on ${node.nodeName}`,
    START_LIMIT_MS,
  );
}
