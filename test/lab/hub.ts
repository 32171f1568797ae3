import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Client, type Json } from "./client.js";
import { Daemon } from "./daemon.js";
import { writeKubeconfig } from "./kubeconfig.js";
import { freePort } from "./ports.js";
import { type Outcome, Program, type ProgramOptions, run } from "./program.js";
import { scratchDir } from "./scratch.js";
import { until } from "./until.js";

/** The built command: tests run what users run. */
export const EDGEHUB = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

export interface HubPlace {
  rootDir: string;
  cacheDir: string;
  ports: { proxy: number; serve: number; secure: number };
}

export interface HubOptions extends Partial<HubPlace> {
  kubeconfig: string;
  nodeName: string;
  args?: string[];
  /** Another build's main file, in place of this one's. */
  command?: string;
  env?: ProgramOptions["env"];
  /** Shell commands that its process runs first, as to enter a cgroup. */
  prelude?: string;
  /** It runs in a network namespace of the lab's. Any other hub is kept from the host's interfaces and runtime. */
  ownNetwork?: boolean;
}

export async function newHubPlace(given: Partial<HubPlace> = {}): Promise<HubPlace> {
  const dir = scratchDir("hub");
  return {
    rootDir: given.rootDir ?? join(dir, "root"),
    cacheDir: given.cacheDir ?? join(dir, "cache"),
    ports: given.ports ?? { proxy: await freePort(), serve: await freePort(), secure: await freePort() },
  };
}

export function hubFlags(
  { kubeconfig, nodeName, args = [], ownNetwork, command = EDGEHUB }: HubOptions,
  { rootDir, cacheDir, ports }: HubPlace,
): string[] {
  const flags = {
    "--kubeconfig": kubeconfig,
    "--node-name": nodeName,
    "--root-dir": rootDir,
    "--disk-cache-path": cacheDir,
    "--proxy-port": ports.proxy,
    "--serve-port": ports.serve,
    "--proxy-secure-port": ports.secure,
  };
  // An earlier build does not know `none`. No test turns autonomy on in another build that would look for a runtime.
  const offHost = ["--enable-dummy-if=false", ...(command === EDGEHUB ? ["--cri-endpoint=none"] : [])];
  return [...Object.entries(flags).flat().map(String), ...(ownNetwork ? [] : offHost), ...args];
}

/** A client of a hub's plain port, which also reads its management port. */
export class HubClient extends Client {
  readonly management: Client;
  /** A kubeconfig with no credentials that leads to the plain port. */
  readonly kubeconfig: string;

  constructor(readonly ports: HubPlace["ports"]) {
    super({ url: `http://127.0.0.1:${ports.proxy}` });
    this.management = new Client({ url: `http://127.0.0.1:${ports.serve}` });
    this.kubeconfig = writeKubeconfig(this.target);
  }

  /** A client of the TLS port, as a pod would be. */
  secure(options: { ca: string; token?: string; serverName?: string }): Client {
    return new Client({ url: `https://127.0.0.1:${this.ports.secure}`, ...options });
  }

  async isReady(): Promise<boolean> {
    return (await this.management.request("GET", "/v1/readyz")).status === 200;
  }

  async status(): Promise<Json> {
    return (await this.management.request("GET", "/v1/status")).json;
  }

  /** Prometheus text. */
  async metrics(): Promise<string> {
    return (await this.management.request("GET", "/metrics")).text;
  }

  /** The sum of a metric's series that have these labels. */
  async metric(name: string, labels: Record<string, string> = {}): Promise<number> {
    const wanted = Object.entries(labels).map(([label, value]) => `${label}=${JSON.stringify(value)}`);
    return (await this.metrics())
      .split("\n")
      .filter((line) => line.split(/[{ ]/)[0] === name && wanted.every((pair) => line.includes(pair)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
  }

  async waitForLink(state: "online" | "offline" | "relayed", timeoutMs?: number): Promise<void> {
    await until(async () => (await this.status()).cloud.state === state, `the hub to be ${state}`, timeoutMs);
  }
}

export class Hub extends HubClient {
  readonly rootDir: string;
  readonly cacheDir: string;
  #options: HubOptions;
  #daemon: Daemon | undefined;
  #earlierLogs = "";

  constructor(options: HubOptions, place: HubPlace) {
    super(place.ports);
    this.rootDir = place.rootDir;
    this.cacheDir = place.cacheDir;
    this.#options = options;
  }

  get pid(): number | undefined {
    return this.#daemon?.pid;
  }

  get running(): boolean {
    return this.#daemon?.running ?? false;
  }

  /** All that it has printed, over all its starts. */
  get logs(): string {
    return this.#earlierLogs + (this.#daemon?.logs ?? "");
  }

  /** Kills the hub if it runs, and starts it on the same ports and folders. `changes` hold from then on. */
  async restart(changes: Partial<Omit<HubOptions, keyof HubPlace>> = {}): Promise<void> {
    await this.kill();
    this.#earlierLogs = this.logs;
    this.#options = { ...this.#options, ...changes };
    const args = [this.#options.command ?? EDGEHUB, ...hubFlags(this.#options, this)];
    const { prelude, env } = this.#options;
    const launcher = prelude ? ["sh", "-ec", `${prelude}\nexec "$@"`, "sh"] : [];
    const [command, ...rest] = [...launcher, process.execPath, ...args];
    this.#daemon = new Daemon(command, rest, () => this.isReady(), { env });
    await this.#daemon.start();
  }

  signal(signal: NodeJS.Signals): void {
    this.#daemon?.signal(signal);
  }

  /** SIGKILL. */
  async kill(): Promise<void> {
    await this.#daemon?.kill();
  }

  /** SIGTERM. Resolves with the exit code. */
  async stop(): Promise<number | null> {
    return (await this.#daemon?.stop()) ?? null;
  }
}

export async function startHub(options: HubOptions): Promise<Hub> {
  const hub = new Hub(options, await newHubPlace(options));
  await hub.restart();
  return hub;
}

/** Runs the command to its end. */
export function runEdgehub(args: string[], options?: ProgramOptions): Promise<Outcome> {
  return run(process.execPath, [EDGEHUB, ...args], options);
}

/** Starts the command and leaves it running, as for `edgehub controller`. */
export function spawnEdgehub(args: string[], options?: ProgramOptions): Program {
  return new Program(process.execPath, [EDGEHUB, ...args], options);
}
