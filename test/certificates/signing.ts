import { createHash, randomBytes, X509Certificate } from "node:crypto";
import { stringify } from "yaml";
import { type ControlPlane, configMap, type Json, secret, until } from "../lab/index.js";

export const CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

/** The signing requests of a node's hub, of one kind or of both. */
export async function requestsOf(cp: ControlPlane, nodeName: string, kind = "(client|serving)"): Promise<Json[]> {
  const named = new RegExp(`^edgehub-${nodeName}-${kind}-[0-9a-f]+$`);
  return (await cp.admin.get(CSRS)).items.filter((csr: Json) => named.test(csr.metadata.name));
}

/** Waits until a node's hub has requests that are pending, and approves them as the administrator. */
export async function approvePending(
  cp: ControlPlane,
  nodeName: string,
  verdict = "Approved",
  kind?: string,
): Promise<Json[]> {
  const pending = await until(async () => {
    const found = (await requestsOf(cp, nodeName, kind)).filter((csr) => !csr.status.conditions);
    return found.length > 0 && found;
  }, `a pending signing request of ${nodeName}`);
  const status = { conditions: [{ type: verdict, status: "True", reason: "ByTheAdministrator" }] };
  for (const csr of pending) await cp.admin.patch(`${CSRS}/${csr.metadata.name}/approval`, { status });
  return pending;
}

/** Gives the cluster what kubeadm would, and the hubs their rights. Returns the CA's hash. */
export async function allowJoining(cp: ControlPlane, ca = cp.ca.cert): Promise<string> {
  for (const file of ["hub-rbac", "bootstrap-rbac"])
    await cp.admin.applyFile(new URL(`../../deploy/${file}.yaml`, import.meta.url));
  const cluster = { server: cp.url, "certificate-authority-data": Buffer.from(ca).toString("base64") };
  const kubeconfig = stringify({ apiVersion: "v1", kind: "Config", clusters: [{ name: "", cluster }], users: null });
  await cp.admin.apply(configMap("cluster-info", { kubeconfig }, { namespace: "kube-public" }));
  return caHash(ca);
}

export function caHash(cert: string): string {
  const key = new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" });
  return `sha256:${createHash("sha256").update(key).digest("hex")}`;
}

/** As `kubeadm token create` makes it. A negative lifetime gives one that has expired. */
export async function bootstrapToken(cp: ControlPlane, lifetimeMs = 3_600_000): Promise<string> {
  const [id, tokenSecret] = [randomBytes(3).toString("hex"), randomBytes(8).toString("hex")];
  const data = {
    "token-id": id,
    "token-secret": tokenSecret,
    expiration: new Date(Date.now() + lifetimeMs).toISOString(),
    "usage-bootstrap-authentication": "true",
    "usage-bootstrap-signing": "true",
    "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
  };
  const stored = secret(`bootstrap-token-${id}`, data, { namespace: "kube-system" });
  await cp.admin.create({ ...stored, type: "bootstrap.kubernetes.io/token" });
  if (lifetimeMs > 0) await until(async () => (await cp.admin.get(CLUSTER_INFO)).data[`jws-kubeconfig-${id}`]);
  return `${id}.${tokenSecret}`;
}
