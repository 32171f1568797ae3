/** Writes a node's files as YurtHub leaves them, from a real API server's objects. */
import { createHash } from "node:crypto";
import { lstatSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { stringify } from "yaml";
import type { ControlPlane, Json } from "../lab/index.js";

export type Layout = "current" | "legacy";

export function writeFile(path: string, text: string): string {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode: 0o600 });
  return path;
}

export class YurtHubCache {
  constructor(
    readonly cp: ControlPlane,
    readonly dir: string,
    readonly layout: Layout = "current",
  ) {}

  folderOf(apiVersion: string, resource: string, component = "kubelet"): string {
    const [version, group = "core"] = apiVersion.split("/").reverse();
    return join(this.dir, component, this.layout === "legacy" ? resource : `${resource}.${version}.${group}`);
  }

  async fileOf(object: Json, component?: string): Promise<string> {
    const resource = (await this.cp.admin.collectionOf(object)).split("/").at(-1) as string;
    const { namespace = "", name } = object.metadata;
    return join(this.folderOf(object.apiVersion, resource, component), namespace, name);
  }

  async put(object: Json, component?: string): Promise<string> {
    return writeFile(await this.fileOf(object, component), `${JSON.stringify(object)}\n`);
  }

  /** Stores the cloud's answer to a GET. A list leaves only its items, and a folder even if it has none. */
  async read(path: string, component?: string): Promise<void> {
    const answer = await this.cp.admin.get(path);
    if (!answer.items) return void (await this.put(answer, component));
    const resource = path.split("?")[0].split("/").at(-1) as string;
    mkdirSync(this.folderOf(answer.apiVersion, resource, component), { recursive: true });
    const type = { kind: answer.kind.replace(/List$/, ""), apiVersion: answer.apiVersion };
    for (const item of answer.items) await this.put({ ...type, ...item }, component);
  }

  /** All that kubelet reads for itself and for pods in the namespace `default`. */
  async readAsKubelet(nodeName: string): Promise<void> {
    const byName = `fieldSelector=metadata.name=${nodeName}`;
    for (const path of [
      `/api/v1/pods?fieldSelector=spec.nodeName=${nodeName}`,
      `/api/v1/nodes?${byName}`,
      `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases?${byName}`,
      `/apis/storage.k8s.io/v1/csinodes?${byName}`,
      "/apis/storage.k8s.io/v1/csidrivers",
      "/apis/node.k8s.io/v1/runtimeclasses",
      "/api/v1/namespaces/default/configmaps",
      "/api/v1/namespaces/default/secrets",
    ])
      await this.read(path);
    await this.read("/api/v1/services", this.layout === "legacy" ? "kubelet" : `multiplexer-proxy-${nodeName}`);
    writeFile(join(this.dir, "_internal/restmapper/cache-crd-restmapper.conf"), "");
    writeFile(join(this.dir, "version"), JSON.stringify(await this.cp.admin.get("/version")));
  }

  /** Each of YurtHub's files and folders, with its mode, time and contents. */
  fingerprint(): Record<string, string> {
    const paths = readdirSync(this.dir, { recursive: true, encoding: "utf8" });
    const describe = (path: string): string => {
      const stats = lstatSync(path);
      const digest = stats.isFile() && createHash("sha256").update(readFileSync(path)).digest("hex");
      return `${stats.mode} ${stats.mtimeMs} ${digest}`;
    };
    const theirs = paths.filter((path) => !path.startsWith("edgehub"));
    return Object.fromEntries(theirs.map((path) => [path, describe(join(this.dir, path))]));
  }

  /** The layout that YurtHub would choose at its next start, by the names of the folders two levels down. */
  layoutOnReturn(): Layout {
    const foldersIn = (path: string) => readdirSync(path, { withFileTypes: true }).filter((each) => each.isDirectory());
    const components = foldersIn(this.dir).filter(({ name }) => name !== "_internal");
    const resources = components.flatMap(({ name }) => foldersIn(join(this.dir, name)));
    return resources.every(({ name }) => name.includes(".")) ? "current" : "legacy";
  }
}

/** The root folder of a YurtHub that has joined with a token. */
export async function writeRootDir(cp: ControlPlane, rootDir: string, nodeName: string, server: string) {
  const commonName = `system:node:${nodeName}`;
  const keep = async (prefix: string, options: object) => {
    const { cert, key } = await cp.ca.issue({ commonName, ...options });
    const link = join(rootDir, "pki", `${prefix}-current.pem`);
    symlinkSync(writeFile(join(rootDir, "pki", `${prefix}-2025-03-04-05-06-07.pem`), cert + key), link);
    return link;
  };
  writeFile(join(rootDir, "pki/ca.crt"), cp.ca.cert);
  const client = await keep("yurthub", { groups: ["openyurt:yurthub", "system:nodes"] });
  const hosts = ["kubernetes.default.svc", "127.0.0.1", "169.254.2.1"];
  await keep("yurthub-server", { groups: ["system:nodes"], hosts });
  const cluster = { server, "certificate-authority-data": Buffer.from(cp.ca.cert).toString("base64") };
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "default-cluster", cluster }],
    users: [{ name: "default-auth", user: { "client-certificate": client, "client-key": client } }],
    contexts: [{ name: "default-context", context: { cluster: "default-cluster", user: "default-auth" } }],
    "current-context": "default-context",
  };
  writeFile(join(rootDir, "yurthub.conf"), stringify(kubeconfig));
}
