/** A built checkout, which this folder knows only by its command and its shipped files. */
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { type CertificateAuthority, Client, createCa, Daemon, freePort, run, writeKubeconfig } from "../lab/index.js";

const NO_BOOT_ID = fileURLToPath(new URL("no-boot-id.cjs", import.meta.url));
export const WITHOUT_BOOT_ID = { NODE_OPTIONS: `--require "${NO_BOOT_ID}"` };

export class Build {
  readonly root: string;
  readonly main: string;
  readonly version: string;

  constructor(root = fileURLToPath(new URL("../..", import.meta.url))) {
    this.root = resolve(root);
    const { bin, version } = JSON.parse(this.read("package.json"));
    this.main = join(this.root, bin.edgehub);
    this.version = version;
  }

  read(path: string): string {
    return readFileSync(join(this.root, path), "utf8");
  }

  /** Runs the command, which must succeed, and returns what it printed. */
  async run(...args: string[]): Promise<string> {
    const { code, stdout, stderr } = await run(process.execPath, [this.main, ...args]);
    if (code !== 0) throw new Error(`edgehub ${args.join(" ")} ended with ${code}: ${stdout}${stderr}`);
    return stdout;
  }

  async start(...args: string[]): Promise<Daemon> {
    const daemon = new Daemon(process.execPath, [this.main, ...args], (logs) => logs.includes('"started"'));
    await daemon.start();
    return daemon;
  }

  async startCollector(ca: CertificateAuthority, rootDir: string) {
    const { certFile, keyFile } = await ca.issue({ commonName: "collector", hosts: ["127.0.0.1", "localhost"] });
    const [grpcPort, httpPort] = [await freePort(), await freePort()];
    const daemon = await this.start(
      "collector",
      ...[`--grpc-port=${grpcPort}`, "--grpc-bind-address=127.0.0.1", `--http-port=${httpPort}`],
      ...[`--tls-cert-file=${certFile}`, `--tls-private-key-file=${keyFile}`, `--client-ca-file=${ca.certFile}`],
      `--root-dir=${rootDir}`,
    );
    return { daemon, address: `localhost:${grpcPort}`, http: new Client({ url: `http://127.0.0.1:${httpPort}` }) };
  }
}

/** A kubeconfig whose server does not listen. */
export async function unreachableCloud(): Promise<string> {
  const ca = (await createCa("gone")).cert;
  return writeKubeconfig({ url: `https://127.0.0.1:${await freePort()}`, ca, token: "none" });
}
