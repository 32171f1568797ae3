/** Signs a technician's certificate. The first use makes the cluster's CA for that, and tells the hubs of it. */
import { formatHostPort, InputError, messageOf, quoted, USER_AGENT } from "../../base/index.js";
import { type Api, apiOf, type Call, hasStatus } from "../../cache/index.js";
import { keyPairIn, loadKubeconfig, withCloud } from "../../cloud/index.js";
import { SETTINGS_NAME } from "../../filters/index.js";
import { resourcePath } from "../../kube/index.js";
import { TYPES } from "../../node/index.js";
import { type Authority, newAuthority } from "../../pki/index.js";
import { NODEPOOL_LABEL, POOL_LABEL } from "../../pool-api/index.js";
import { CA_ANNOTATION, POOL_SERVER_NAME, ROLE_PREFIX } from "../../site-api/index.js";
import { type KubeconfigPlan, kubeconfigText } from "./document.js";
import type { KubeconfigSettings } from "./flags.js";

const CA_SECRET = "edge-hub-site-api-ca";
const CA_LIFETIME_MS = 30 * 365 * 24 * 3_600_000;

type Send = (call: Call) => ReturnType<Api>;

interface Stored {
  metadata: { name: string; annotations?: Record<string, string> };
  data?: Record<string, string>;
  status?: { addresses?: { type: string; address: string }[] };
}

export async function technicianKubeconfig(settings: KubeconfigSettings): Promise<string> {
  const { pool, user, role, namespace } = settings;
  if (!user) throw new InputError("--user is missing", "give the technician's name, for logs and Events");
  if (!settings.kubeconfig)
    throw new InputError("--kubeconfig is missing", "give an administrator's kubeconfig for the cloud");
  const admin = await loadKubeconfig(settings.kubeconfig);
  return withCloud(admin, async (cloud, signal) => {
    const api = apiOf(cloud, USER_AGENT, "kubeconfig");
    const send: Send = (call) => api(call, signal);
    const servers = settings.server
      ? [{ name: pool, url: settings.server }]
      : await serversOf(send, pool, settings["site-port"]);
    // This CA signs the hubs' serving certificates. The administrator's own may be that of a proxy.
    const published = await getIfPresent(
      send,
      "configmaps",
      resourcePath(TYPES.ConfigMap, namespace, "kube-root-ca.crt"),
    );
    const serverCa = published?.data?.["ca.crt"] ?? admin.credentials.ca;
    if (!serverCa) throw new InputError("the cluster's CA is not known", `add certificate-authority to ${admin.path}`);
    const authority = await authorityIn(send, namespace);
    await publish(send, namespace, authority.cert);
    const subject = { CN: user, O: ROLE_PREFIX + role, OU: pool };
    return kubeconfigText({
      authority,
      subject,
      validMs: settings.valid,
      serverCa,
      serverName: POOL_SERVER_NAME,
      servers,
    });
  }).catch((error) => {
    if (error instanceof InputError) throw error;
    const rights = `give a --kubeconfig that may list Nodes, and write Secrets and ConfigMaps in ${namespace}`;
    throw new InputError(
      `${admin.server.origin} was asked in vain: ${messageOf(error)}`,
      hasStatus(error, 403) ? rights : "check --kubeconfig and --namespace",
    );
  });
}

async function serversOf(send: Send, pool: string, port: number): Promise<KubeconfigPlan["servers"]> {
  for (const label of [POOL_LABEL, NODEPOOL_LABEL]) {
    const path = `${resourcePath(TYPES.Node)}?${new URLSearchParams({ labelSelector: `${label}=${pool}` })}`;
    const { items } = (await send({ verb: "get", resource: "nodes", path })) as { items: Stored[] };
    const servers = items.flatMap(({ metadata: { name }, status }) => {
      const host = status?.addresses?.find(({ type }) => type === "InternalIP")?.address;
      return host ? { name, url: `https://${formatHostPort({ host, port })}` } : [];
    });
    if (servers.length > 0) return servers;
  }
  throw new InputError(
    `no Node with an InternalIP is labelled for the pool ${quoted(pool)}`,
    "check --pool, or give a member's address with --server",
  );
}

async function authorityIn(send: Send, namespace: string): Promise<Authority> {
  const read = (): Promise<Stored | undefined> =>
    getIfPresent(send, "secrets", resourcePath(TYPES.Secret, namespace, CA_SECRET));
  let secret = await read();
  if (!secret) {
    const { cert, key } = await newAuthority({
      subject: { CN: "edgehub site API" },
      expiresAt: Date.now() + CA_LIFETIME_MS,
    });
    const body = {
      metadata: { name: CA_SECRET },
      type: "edgehub.io/site-api-ca-v1",
      stringData: { "tls.crt": cert, "tls.key": key },
    };
    await createIfAbsent(send, "secrets", resourcePath(TYPES.Secret, namespace), body);
    secret = await read();
  }
  const pemIn = (key: string) => ({
    text: Buffer.from(secret?.data?.[key] ?? "", "base64").toString(),
    origin: `${key} of the Secret ${namespace}/${CA_SECRET}`,
  });
  return keyPairIn(pemIn("tls.crt"), pemIn("tls.key"));
}

/** Every hub watches this ConfigMap, so it is written only if it lacks the CA. */
async function publish(send: Send, namespace: string, cert: string): Promise<void> {
  const path = resourcePath(TYPES.ConfigMap, namespace, SETTINGS_NAME);
  const current = await getIfPresent(send, "configmaps", path);
  if (current?.metadata.annotations?.[CA_ANNOTATION] === cert) return;
  const body = { metadata: { name: SETTINGS_NAME, annotations: { [CA_ANNOTATION]: cert } } };
  if (!current) await createIfAbsent(send, "configmaps", resourcePath(TYPES.ConfigMap, namespace), body);
  await send({ verb: "patch", resource: "configmaps", path, body });
  process.stderr.write(
    "edgehub: the technicians' CA is new. A hub knows it once it has been online; see `edgehub status`\n",
  );
}

async function getIfPresent(send: Send, resource: string, path: string): Promise<Stored | undefined> {
  return send({ verb: "get", resource, path }).then(
    (object) => object as Stored,
    (error) => (hasStatus(error, 404) ? undefined : Promise.reject(error)),
  );
}

/** Another administrator may have just made it. */
async function createIfAbsent(send: Send, resource: string, path: string, body: object): Promise<void> {
  await send({ verb: "create", resource, path, body }).catch((error) => hasStatus(error, 409) || Promise.reject(error));
}
