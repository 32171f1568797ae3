import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client, Json } from "./client.js";
import { LiveList } from "./live-list.js";
import { Program } from "./program.js";
import { removeDir, scratchDir } from "./scratch.js";
import { tool } from "./tools.js";

export const POOL_NAMESPACE = "edge-hub-pools";
/** The stand-in can pull this image with any tag, and no other. */
export const ETCD_IMAGE = "lab.invalid/etcd:1";

const PODS = `/api/v1/namespaces/${POOL_NAMESPACE}/pods`;
const SYNC_MS = 200;
const RESTART_MS = 2_000;
/** How often a Ready pod is probed. */
const PROBE_MS = 2_000;
/** As in kubelet, for the end of a failed container's log. */
const MESSAGE_BYTES = 2048;

interface Running {
  dir: string;
  program?: Program;
  crashedAt: number;
  probedAt: number;
  secret: LiveList;
  isReady: boolean;
  crash?: string;
  secretVersion?: string;
}

/**
 * A stand-in for one node's kubelet. It runs the pools' pods as processes of the host's etcd, with their volumes as
 * folders, and reports their status with the node's own rights. The node's address also serves as its loopback.
 */
export class EtcdKubelet {
  /** Rewrites each argument at etcd's next start, to stand in for a fault of the node. */
  rewrite = (arg: string): string => arg;
  readonly #pods = new Map<string, Running>();
  #known: Json[] = [];
  #loop: Promise<void> | undefined;
  #isOn = false;
  #isHeld = false;

  constructor(
    readonly name: string,
    public address: string,
    readonly client: Client,
  ) {}

  /** The etcd processes that run now. */
  get programs(): Program[] {
    return [...this.#pods.values()].flatMap(({ program }) => (program?.running ? [program] : []));
  }

  /** Powers the node on, with the data that it had. */
  async start(): Promise<void> {
    await this.reportNode(true);
    this.#isOn = true;
    this.#loop ??= this.#run();
  }

  /** Powers the node off. Its Node stays Ready until `reportNode(false)`. */
  async stop(): Promise<void> {
    this.#isOn = false;
    await this.#loop;
    this.#loop = undefined;
    await this.#kill();
  }

  async reportNode(isReady: boolean): Promise<void> {
    const conditions = [{ type: "Ready", status: isReady ? "True" : "Unknown" }];
    await this.#patchStatus(`/api/v1/nodes/${this.name}`, {
      conditions,
      addresses: [{ type: "InternalIP", address: this.address }],
    });
  }

  /** Kills etcd, and keeps it down until `startEtcd`. */
  async killEtcd(): Promise<void> {
    this.#isHeld = true;
    await this.#kill();
  }

  startEtcd(): void {
    this.#isHeld = false;
  }

  /** Kills etcd and deletes its data. It stays down until `startEtcd`, in the same pod. */
  async emptyEtcd(): Promise<void> {
    await this.killEtcd();
    for (const { dir } of this.#pods.values()) removeDir(join(dir, "data"));
  }

  async #kill(): Promise<void> {
    for (const running of this.#pods.values()) {
      const { program } = running;
      Object.assign(running, { program: undefined, isReady: false, crashedAt: 0 });
      await program?.kill();
    }
  }

  async #run(): Promise<void> {
    const pods = new LiveList(this.client, PODS, `spec.nodeName=${this.name}`);
    while (this.#isOn) {
      // The pods keep running while the API server is down.
      this.#known = await pods.read().catch(() => this.#known);
      for (const [uid, running] of this.#pods) {
        if (this.#known.some(({ metadata }) => metadata.uid === uid && !metadata.deletionTimestamp)) continue;
        await running.program?.kill();
        running.secret.close();
        removeDir(running.dir);
        this.#pods.delete(uid);
      }
      await Promise.allSettled(this.#known.map((pod) => this.#sync(pod)));
      await sleep(SYNC_MS);
    }
    for (const list of [pods, ...[...this.#pods.values()].map(({ secret }) => secret)]) list.close();
  }

  async #sync(pod: Json): Promise<void> {
    const { name, uid, deletionTimestamp } = pod.metadata;
    if (deletionTimestamp)
      return void (await this.client.request("DELETE", `${PODS}/${name}`, { body: { gracePeriodSeconds: 0 } }));
    const [container] = pod.spec.containers;
    if (!container.image.startsWith(ETCD_IMAGE.replace(/:.*/, ":")))
      return this.#report(pod, false, { waiting: { reason: "ImagePullBackOff" } });
    const running = this.#pods.get(uid) ?? this.#admit(pod);
    this.#pods.set(uid, running);
    await this.#mountSecret(pod, running).catch(() => {});
    if (!running.secretVersion) return;
    if (running.program && !running.program.running)
      Object.assign(running, {
        crashedAt: Date.now(),
        crash: running.program.logs.slice(-MESSAGE_BYTES),
        program: undefined,
        isReady: false,
      });
    const command = await tool("etcd");
    if (!running.program && !this.#isHeld && Date.now() - running.crashedAt > RESTART_MS) {
      const env = Object.fromEntries(container.env.map(({ name, value }) => [name, value]));
      const args = container.args.map((arg: string) => this.rewrite(this.#onHost(arg, container, running)));
      Object.assign(running, { program: new Program(command, args, { env }), crash: undefined });
    }
    if (running.program) {
      if (running.isReady && Date.now() - running.probedAt < PROBE_MS) return this.#report(pod, true, { running: {} });
      running.probedAt = Date.now();
      const { port, path } = container.readinessProbe.httpGet;
      const probe = fetch(`http://${this.address}:${port}${path}`, { signal: AbortSignal.timeout(1_000) });
      // A slow answer leaves the readiness as it was, since this machine may be busy.
      running.isReady = await probe.then(
        async (answer) => (await answer.text()) !== "" && answer.ok,
        (error) => error.name === "TimeoutError" && running.isReady,
      );
      return this.#report(pod, running.isReady, { running: {} });
    }
    if (running.crash === undefined) return this.#report(pod, false, { terminated: { exitCode: 137 } });
    return this.#report(
      pod,
      false,
      { waiting: { reason: "CrashLoopBackOff" } },
      { terminated: { exitCode: 1, message: running.crash } },
    );
  }

  #admit(pod: Json): Running {
    const { secretName } = pod.spec.volumes.find((volume) => volume.secret).secret;
    const secret = new LiveList(
      this.client,
      `/api/v1/namespaces/${POOL_NAMESPACE}/secrets`,
      `metadata.name=${secretName}`,
    );
    return { dir: scratchDir("pod"), secret, crashedAt: 0, probedAt: 0, isReady: false };
  }

  #onHost(arg: string, container: Json, { dir }: Running): string {
    const mount = container.volumeMounts.find(({ mountPath }) => arg.includes(`=${mountPath}/`));
    return mount
      ? arg.replace(mount.mountPath, join(dir, mount.name))
      : arg.replace("//127.0.0.1:", `//${this.address}:`);
  }

  async #mountSecret(pod: Json, running: Running): Promise<void> {
    const { name } = pod.spec.volumes.find((volume) => volume.secret);
    const [json] = await running.secret.read();
    if (!json || json.metadata.resourceVersion === running.secretVersion) return;
    mkdirSync(join(running.dir, name), { recursive: true });
    for (const [key, value] of Object.entries<string>(json.data)) {
      writeFileSync(join(running.dir, "new"), Buffer.from(value, "base64"));
      renameSync(join(running.dir, "new"), join(running.dir, name, key));
    }
    running.secretVersion = json.metadata.resourceVersion;
  }

  async #report(pod: Json, ready: boolean, state: Json, lastState: Json = {}): Promise<void> {
    const [known] = pod.status.containerStatuses ?? [];
    if (known?.ready === ready && Object.keys(known.state)[0] === Object.keys(state)[0]) return;
    const [{ name, image }] = pod.spec.containers;
    await this.#patchStatus(`${PODS}/${pod.metadata.name}`, {
      phase: "Running",
      conditions: [{ type: "Ready", status: ready ? "True" : "False" }],
      containerStatuses: [{ name, image, imageID: "", restartCount: 0, ready, state, lastState }],
    });
  }

  async #patchStatus(path: string, status: Json): Promise<void> {
    const headers = { "content-type": "application/merge-patch+json" };
    const answer = await this.client.request("PATCH", `${path}/status`, { body: { status }, headers });
    if (answer.status !== 200) throw new Error(`${path}: ${answer.text}`);
  }
}
