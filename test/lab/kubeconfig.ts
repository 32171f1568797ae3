import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { type Outcome, type ProgramOptions, run } from "./program.js";
import { scratchDir } from "./scratch.js";
import { tool } from "./tools.js";

/** Where a server is and who calls it. Certificates and keys are PEM text. */
export interface Target {
  url: string;
  ca?: string;
  cert?: string;
  key?: string;
  token?: string;
  /** The name to expect in the server's certificate, when it is not the URL's. */
  serverName?: string;
}

/** Writes a kubeconfig with its data inline, and returns the file's path. */
export function writeKubeconfig(target: Target, file = join(scratchDir("kubeconfig"), "kubeconfig")): string {
  const base64 = (pem?: string) => pem && Buffer.from(pem).toString("base64");
  const cluster = {
    server: target.url,
    "certificate-authority-data": base64(target.ca),
    "tls-server-name": target.serverName,
  };
  const user = {
    "client-certificate-data": base64(target.cert),
    "client-key-data": base64(target.key),
    token: target.token,
  };
  const config = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "lab", cluster }],
    users: [{ name: "lab", user }],
    contexts: [{ name: "lab", context: { cluster: "lab", user: "lab" } }],
    "current-context": "lab",
  };
  writeFileSync(file, stringify(config), { mode: 0o600 });
  return file;
}

/** Runs real kubectl with an empty discovery cache, so that all it knows comes from the server. */
export async function kubectl(kubeconfig: string, args: string[], options?: ProgramOptions): Promise<Outcome> {
  const cache = scratchDir("kubectl");
  return run(await tool("kubectl"), ["--kubeconfig", kubeconfig, "--cache-dir", cache, ...args], options);
}
