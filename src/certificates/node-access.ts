import { join, resolve } from "node:path";
import { InputError, type Runtime } from "../base/index.js";
import { type Access, accessByKubeconfig, type Kubeconfig } from "../cloud/index.js";
import { isBootstrapToken, loadBootstrapFile, TOKEN_FORMAT } from "./bootstrap-tokens.js";
import type { CertificateSettings } from "./flags.js";
import { type JoinedRoute, readJoinedRoute } from "./joined-kubeconfig.js";
import { CredentialFiles, NodeIdentity } from "./node-identity.js";

/** The files are where YurtHub keeps them, so that either program can take over the other's folder. */
export function layoutOf(settings: Pick<CertificateSettings, "root-dir">) {
  const root = resolve(settings["root-dir"]);
  return {
    postedToken: join(root, "bootstrap-hub.conf"),
    kubeconfig: join(root, "yurthub.conf"),
    ca: join(root, "pki", "ca.crt"),
    client: join(root, "pki", "yurthub-current.pem"),
    serving: join(root, "pki", "yurthub-server-current.pem"),
  };
}

/** Works out the API servers and the node's credentials. It only reads files, so it works offline. */
export async function nodeAccess(runtime: Runtime, settings: CertificateSettings): Promise<Access> {
  if (settings["join-token"] && !isBootstrapToken(settings["join-token"]))
    throw new InputError("--join-token is not a bootstrap token", TOKEN_FORMAT);
  const layout = layoutOf(settings);
  const own = new CredentialFiles(layout.ca, layout.client);
  if (settings.kubeconfig) {
    const access = await accessByKubeconfig(runtime, settings.kubeconfig, settings["server-addr"]);
    const credentials = new NodeIdentity(own, { kubeconfig: access.credentials });
    await credentials.read();
    return { ...access, credentials };
  }
  const usesKubeletCertificate = settings["bootstrap-mode"] === "kubeletcertificate";
  const kubelet = new CredentialFiles(settings["kubelet-ca-file"], settings["kubelet-cert-file"]);
  const credentials = new NodeIdentity(own, usesKubeletCertificate ? { kubelet } : undefined);
  await credentials.read();
  const file = await bootstrapFileOf(settings, own.ca !== undefined);
  const route = file ?? (await readJoinedRoute(layout.kubeconfig));
  const servers = serversOf(settings, route);
  const pinned = settings["discovery-token-ca-cert-hash"].length > 0;
  const canTrust = pinned || settings["discovery-token-unsafe-skip-ca-verification"] || own.ca || file?.credentials.ca;
  if (!usesKubeletCertificate && !canTrust) {
    throw new InputError(
      "there is no --kubeconfig, and no --discovery-token-ca-cert-hash to join with",
      "give a kubeconfig, or the hash that `kubeadm token create --print-join-command` prints",
    );
  }
  return { servers, credentials, tlsServerName: route?.tlsServerName, proxyUrl: route?.proxyUrl };
}

/** Operators delete the file once the node has joined, so it is required only until then. */
async function bootstrapFileOf(settings: CertificateSettings, hasJoined: boolean): Promise<Kubeconfig | undefined> {
  if (!settings["bootstrap-file"]) return undefined;
  try {
    return await loadBootstrapFile(settings["bootstrap-file"]);
  } catch (error) {
    if (hasJoined) return undefined;
    throw error;
  }
}

function serversOf(settings: CertificateSettings, file: JoinedRoute | undefined): URL[] {
  const servers = settings["server-addr"].length > 0 || !file ? settings["server-addr"] : [file.server];
  if (servers.length === 0) {
    throw new InputError(
      "--kubeconfig and --server-addr are both missing",
      "name a file with credentials, such as /etc/kubernetes/kubelet.conf, or the API server to join",
    );
  }
  const plain = servers.find((server) => server.protocol !== "https:");
  if (plain) throw new InputError(`${plain.origin} has no TLS, so no certificate can be used`, "give an https address");
  return servers;
}
