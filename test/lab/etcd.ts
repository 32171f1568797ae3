import { cpSync } from "node:fs";
import { join } from "node:path";
import { Client, type Json } from "./client.js";
import { Daemon } from "./daemon.js";
import type { CertificateAuthority } from "./pki.js";
import { freePort } from "./ports.js";
import { removeDir, scratchDir } from "./scratch.js";
import { tool } from "./tools.js";

export interface EtcdOptions {
  args?: string[];
  /** Serve over TLS, and only to clients with a certificate from this authority. */
  ca?: CertificateAuthority;
}

export class Etcd extends Daemon {
  readonly url: string;
  readonly port: number;

  constructor(
    command: string,
    args: string[],
    readonly client: Client,
    readonly dataDir: string,
  ) {
    const healthy = async () => (await client.request("GET", "/health")).json.health === "true";
    super(command, args, healthy, { env: process.arch === "x64" ? {} : { ETCD_UNSUPPORTED_ARCH: process.arch } });
    this.url = client.url;
    this.port = Number(new URL(client.url).port);
  }

  /** Moves the revision on by one, and drops all history before it. */
  async compact(): Promise<void> {
    const { header } = await this.#call("put", { key: btoa("/lab/compacted") });
    await this.#call("compaction", { revision: header.revision, physical: true });
  }

  /** Copies the data, with etcd frozen meanwhile. Returns what `restore` takes. */
  snapshot(): string {
    const copy = scratchDir("snapshot");
    this.signal("SIGSTOP");
    try {
      cpSync(this.dataDir, copy, { recursive: true, filter: (path) => !path.endsWith(".tmp") });
    } finally {
      this.signal("SIGCONT");
    }
    return copy;
  }

  /** Starts again from a snapshot, or empty without one. */
  async restore(snapshot?: string): Promise<void> {
    await this.kill();
    removeDir(this.dataDir);
    if (snapshot) cpSync(snapshot, this.dataDir, { recursive: true });
    await this.start();
  }

  async #call(method: string, body: Json): Promise<Json> {
    const answer = await this.client.request("POST", `/v3/kv/${method}`, { body });
    if (answer.status !== 200) throw new Error(`etcd refused ${method}: ${answer.text}`);
    return answer.json;
  }
}

export async function startEtcd({ args = [], ca }: EtcdOptions = {}): Promise<Etcd> {
  const url = `${ca ? "https" : "http"}://127.0.0.1:${await freePort()}`;
  const peerUrl = `http://127.0.0.1:${await freePort()}`;
  const dataDir = join(scratchDir("etcd"), "data");
  const own = await ca?.issue({ commonName: "etcd", hosts: ["127.0.0.1", "localhost"] });
  const tls = own
    ? [`--cert-file=${own.certFile}`, `--key-file=${own.keyFile}`, `--trusted-ca-file=${ca?.certFile}`]
    : [];
  const flags = [
    `--data-dir=${dataDir}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--initial-cluster=default=${peerUrl}`,
    "--heartbeat-interval=10",
    "--election-timeout=100",
    ...tls,
    ...(ca ? ["--client-cert-auth"] : []),
    ...args,
  ];
  const etcd = new Etcd(await tool("etcd"), flags, new Client({ url, ca: ca?.cert, ...own }), dataDir);
  await etcd.start();
  return etcd;
}
