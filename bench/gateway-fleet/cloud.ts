import { randomBytes } from "node:crypto";
import { type ControlPlane, clusterRoleBinding, configMap, namespace, until } from "../../test/lab/index.js";
import { LARGE } from "./greedy-hub.js";
import { CONFIG_MAPS } from "./simulated-hub.js";

const AT_ONCE = 16;

/** Makes what the hubs read, and a Lease for each. There are no pods, so a role lets them read ConfigMaps. */
export async function arrange({ admin }: ControlPlane, names: string[]): Promise<void> {
  await admin.applyFile(new URL("../../deploy/hub-rbac.yaml", import.meta.url));
  const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs: ["get", "list", "watch"] }];
  const metadata = { name: "read-configmaps" };
  await admin.create({ apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", metadata, rules });
  await admin.create(clusterRoleBinding(metadata.name, metadata.name, [{ kind: "Group", name: "system:nodes" }]));
  for (const name of CONFIG_MAPS) await admin.create(configMap(name, { text: randomBytes(500).toString("hex") }));
  await admin.create(namespace(LARGE.namespace));
  for (let index = 0; index < LARGE.count; index++) {
    const noise = randomBytes(0.75 * LARGE.bytes).toString("base64");
    await admin.create(configMap(`large-${index}`, { noise }, { namespace: LARGE.namespace }));
  }
  await until(() => admin.get("/api/v1/namespaces/kube-node-lease"));
  const waiting = names.values();
  const createLeases = async () => {
    for (const name of waiting) {
      const own = { name, namespace: "kube-node-lease" };
      await admin.create({ apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: own, spec: {} });
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, createLeases));
}
