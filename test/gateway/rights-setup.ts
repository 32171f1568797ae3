import { startController } from "../controller/rig.js";
import { type ControlPlane, until, writeKubeconfig } from "../lab/index.js";

export const LIST = "/apis/rbac.authorization.k8s.io/v1/clusterroles/edge-hub-gateway-nodes";
export const GATEWAY_RBAC = new URL("../../deploy/gateway-rbac.yaml", import.meta.url);

/** Applies the shipped rights, and starts the controller that the gateway needs. */
export async function shipRights(cp: ControlPlane, controllerArgs: string[] = []) {
  await until(() => cp.admin.get("/api/v1/namespaces/kube-public"));
  await cp.admin.applyFile(GATEWAY_RBAC);
  await cp.admin.applyFile(new URL("../../deploy/hub-rbac.yaml", import.meta.url));
  const flags = ["--gateway-role=edge-hub-gateway-nodes", "--gateway-account=kube-system/edge-hub-gateway"];
  const controller = await startController(cp, [...flags, ...controllerArgs]);
  const target = {
    url: cp.url,
    ca: cp.ca.cert,
    token: await cp.serviceAccountToken("kube-system", "edge-hub-gateway"),
  };
  return { controller, target, kubeconfig: writeKubeconfig(target) };
}

export async function listedUsers(cp: ControlPlane): Promise<string[]> {
  return ((await cp.admin.get(LIST)).rules ?? []).flatMap(({ resourceNames }) => resourceNames);
}
