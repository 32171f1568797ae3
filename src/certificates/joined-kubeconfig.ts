/**
 * The kubeconfig that a join writes. Tools use it to authenticate as the node, and the hub reads the server's address
 * from it when there is no bootstrap file.
 */
import { readFile } from "node:fs/promises";
import { replaceFile } from "../base/index.js";
import { currentSections, type Kubeconfig, textOf } from "../cloud/index.js";

export type JoinedRoute = Pick<Kubeconfig, "server" | "tlsServerName" | "proxyUrl">;

/** Formats a kubeconfig with one cluster and one user. The text is JSON, which is also valid YAML. */
export function kubeconfigText(cluster: object, user: object): string {
  const name = "edgehub";
  const config = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name, cluster }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name } }],
    "current-context": name,
  };
  return `${JSON.stringify(config, null, 2)}\n`;
}

export function writeJoinedKubeconfig(
  path: string,
  route: JoinedRoute,
  caPath: string,
  pairPath: string,
): Promise<void> {
  const cluster = {
    server: route.server.href.replace(/\/$/, ""),
    "tls-server-name": route.tlsServerName,
    "proxy-url": route.proxyUrl?.href,
    "certificate-authority": caPath,
  };
  return replaceFile(path, kubeconfigText(cluster, { "client-certificate": pairPath, "client-key": pairPath }));
}

/** Does not read the certificate files that it names, because the hub must start even if they are damaged. */
export async function readJoinedRoute(path: string): Promise<JoinedRoute | undefined> {
  try {
    const { cluster } = currentSections(await readFile(path, "utf8"), path);
    const proxy = textOf(cluster, "proxy-url", path);
    return {
      server: new URL(textOf(cluster, "server", path) ?? ""),
      tlsServerName: textOf(cluster, "tls-server-name", path),
      proxyUrl: proxy ? new URL(proxy) : undefined,
    };
  } catch {
    return undefined;
  }
}
