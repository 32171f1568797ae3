import { stringify } from "yaml";
import { type Authority, type CertificateContents, newKey, sign } from "../../pki/index.js";

export interface KubeconfigPlan {
  authority: Authority;
  subject: CertificateContents["subject"];
  validMs: number;
  /** The CA of the hubs' certificates. */
  serverCa: string;
  serverName?: string;
  /** Each gets a context. The first is the current one. */
  servers: { name: string; url: string }[];
}

/** Makes a key and a client certificate, and the kubeconfig that holds them. */
export async function kubeconfigText({
  authority,
  subject,
  validMs,
  serverCa,
  serverName,
  servers,
}: KubeconfigPlan): Promise<string> {
  const { publicKey, key } = await newKey();
  const expiresAt = Date.now() + validMs;
  const cert = await sign(authority, publicKey, { subject, expiresAt, usages: ["clientAuth"] });
  const base64 = (pem: string): string => Buffer.from(pem).toString("base64");
  // The name differs between sites, so that kubectl can merge the files.
  const user = `${subject.CN}@${subject.OU ?? servers[0]?.name}`;
  const config = {
    apiVersion: "v1",
    kind: "Config",
    "current-context": servers[0]?.name,
    contexts: servers.map(({ name }) => ({ name, context: { cluster: name, user } })),
    clusters: servers.map(({ name, url }) => ({
      name,
      cluster: { server: url, "tls-server-name": serverName, "certificate-authority-data": base64(serverCa) },
    })),
    users: [{ name: user, user: { "client-certificate-data": base64(cert), "client-key-data": base64(key) } }],
  };
  const head = `# For Edge Hub's site API, until ${new Date(expiresAt).toISOString()}. It holds a private key.\n`;
  return head + stringify(config, { lineWidth: 0, version: "1.1" });
}
