import { AS_KUBELET, leaseOf, tokenRequest } from "../hub/kubelet-requests.js";
import {
  type Answer,
  type Client,
  type ControlPlane,
  configMap,
  type Json,
  KUBELET_HEADERS,
  namespace,
  node,
  pod,
  type Site,
  secret,
  serviceAccount,
  until,
} from "../lab/index.js";
import type { Watcher } from "./convergence.js";
import type { Random } from "./random.js";
import { Reflector, type ReflectorListener } from "./reflector.js";
import { Transport } from "./transport.js";
import { protobufWire, type State } from "./wire.js";

const PODS = 3;
/** Kubelet waits 10 s. It tries again later, and so does this one. */
const TIMEOUT_MS = 5_000;

interface RunningPod {
  state: State;
  /** Of its Secret and its ConfigMap, which have the pod's name. */
  watchers: Watcher[];
  token?: string;
}

/** Reads through a hub what kubelet reads, with no rights but the Node authorizer's, and looks for it again offline. */
export class Kubelet {
  /** How many answers have been checked offline. */
  offlineReads = 0;
  readonly #client: Client;
  readonly #namespace: string;
  readonly #nodePath: string;
  readonly #running = new Map<string, RunningPod>();
  /** Pods that have left, whose Secret and token it has not asked for since. */
  readonly #departed: State[] = [];
  readonly #podsInCloud: string[] = [];
  readonly #deletedUids = new Set<string>();
  #lists: Watcher[] = [];
  #writes = 0;

  constructor(
    private readonly cp: ControlPlane,
    readonly site: Site,
    private readonly random: Random,
  ) {
    this.#client = site.hub.withHeaders(AS_KUBELET);
    this.#namespace = `pods-of-${site.nodeName}`;
    this.#nodePath = `/api/v1/nodes/${site.nodeName}`;
  }

  get watchers(): Watcher[] {
    return [...this.#lists, ...[...this.#running.values()].flatMap(({ watchers }) => watchers)];
  }

  /** Resolves once every pod has its token. */
  async start(): Promise<void> {
    const { nodeName } = this.site;
    await this.cp.admin.create(namespace(this.#namespace));
    await this.cp.admin.create(serviceAccount("app", { namespace: this.#namespace }));
    for (let count = 0; count < PODS; count++) await this.#createPod();
    const syncPods = () => this.#syncPods(this.#lists[0].reflector.store);
    this.#lists = [
      this.#watch("/api/v1/pods", `spec.nodeName=${nodeName}`, { changed: syncPods, complete: syncPods }),
      this.#watch("/api/v1/nodes", `metadata.name=${nodeName}`),
    ];
    await until(async () => {
      await this.work();
      return [...this.#running.values()].filter(({ token }) => token).length === PODS;
    }, "kubelet to get its pods' tokens");
  }

  async stop(): Promise<void> {
    await Promise.all(this.watchers.map(({ reflector }) => reflector.stop()));
  }

  /** Changes a pod's Secret or ConfigMap, makes one of them again, or replaces the pod. */
  async changeInCloud(): Promise<void> {
    const name = this.random.pick(this.#podsInCloud);
    const change = this.random.pick(["write", "write", "recreate", "replace pod"]);
    const object = this.random.pick(this.#volumesOf(name));
    if (change === "replace pod") {
      this.#podsInCloud.splice(this.#podsInCloud.indexOf(name), 1);
      await this.#delete(`/api/v1/namespaces/${this.#namespace}/pods/${name}`);
      return this.#createPod();
    }
    if (change === "recreate") await this.#delete(object);
    await this.cp.admin.apply(object);
  }

  /** Deletes the Node, and its Lease as the garbage collector would. */
  async deleteNode(): Promise<void> {
    await this.#delete(this.#nodePath);
    await this.cp.admin.request("DELETE", leaseOf(this.site.nodeName));
  }

  /** Resolves once the cloud has the Node. */
  async register(): Promise<void> {
    await until(async () => {
      await this.#ask("POST", "/api/v1/nodes", node(this.site.nodeName));
      return this.cp.admin.get(this.#nodePath);
    }, "kubelet to register its Node");
  }

  /** A heartbeat and the tokens of new pods. For a pod that has left it asks once more, and is rightly refused. */
  async work(): Promise<void> {
    const newPods = [...this.#running.values()].filter(({ token }) => !token);
    await Promise.all([
      this.#renewLease(),
      ...newPods.map((each) => this.#renewToken(each)),
      ...this.#departed
        .splice(0)
        .flatMap((state) => [
          this.#ask("GET", `/api/v1/namespaces/${this.#namespace}/secrets/${state.name}`),
          this.#askForToken(state),
        ]),
    ]);
  }

  /** Asks anew for all that it has. Resolves with the statuses, where 0 is no answer. */
  async readAgain(): Promise<number[]> {
    const answers = await Promise.all([
      this.#read(this.#nodePath),
      ...this.watchers.map((watcher) => this.#read(listPath(watcher))),
      ...[...this.#running.values()].map((each) => this.#renewToken(each)),
    ]);
    return answers.map((answer) => answer?.status ?? 0);
  }

  /** Call it while the link is down. Names all that kubelet has read, the cloud still gives it, and the hub has lost. */
  async findLosses(): Promise<string[]> {
    const pods = [...this.#running.values()].filter(({ state }) => !this.#deletedUids.has(state.uid));
    const watchers = [...this.#lists, ...pods.flatMap(({ watchers }) => watchers)];
    const losses = await Promise.all([
      ...watchers.filter(({ reflector }) => reflector.lists > 0).map((watcher) => this.#lossesOfList(watcher)),
      ...pods.filter(({ token }) => token).map((each) => this.#lossOfToken(each)),
    ]);
    return losses.flat().map((loss) => `lost offline: ${loss}`);
  }

  async #lossesOfList(watcher: Watcher): Promise<string[]> {
    const { store, options } = watcher.reflector;
    const held = [...store.values()].filter(({ uid }) => !this.#deletedUids.has(uid));
    const answer = await this.#read(listPath(watcher));
    this.offlineReads++;
    if (answer?.status !== 200) return [`${watcher.name}: ${describe(answer)}`];
    const { states } = protobufWire.list(answer.decoded);
    const losses = held
      .filter(({ uid, version }) => !states.some((state) => state.uid === uid && state.version >= version))
      .map(({ name, version }) => `${watcher.name}: lacks version ${version} of ${name}`);
    // Kubelet also gets its Node and its pods' volumes by name.
    for (const { name } of watcher === this.#lists[0] ? [] : held) {
      const single = await this.#read(`${options.path}/${name}`);
      if (single?.status !== 200) losses.push(`${options.path}/${name}: ${describe(single)}`);
    }
    return losses;
  }

  async #lossOfToken({ state, token }: RunningPod): Promise<string[]> {
    const answer = await this.#askForToken(state);
    this.offlineReads++;
    if (answer?.status !== 201) return [`the token of ${state.name}: ${describe(answer)}`];
    // The hub may hold a later token, whose answer kubelet gave up on.
    const [given, held] = [claimsOf(answer.json.status.token), claimsOf(token as string)];
    const isAsGood = given["kubernetes.io"].pod.uid === state.uid && given.iat >= held.iat;
    return isAsGood ? [] : [`the token of ${state.name}: it is an older one, or another pod's`];
  }

  #syncPods(pods: ReadonlyMap<string, State>): void {
    for (const [name, { state, watchers }] of this.#running) {
      if (pods.has(name)) continue;
      for (const { reflector } of watchers) void reflector.stop();
      this.#running.delete(name);
      this.#departed.push(state);
    }
    for (const [name, state] of pods) {
      if (this.#running.has(name)) continue;
      const watchers = ["secrets", "configmaps"].map((resource) =>
        this.#watch(`/api/v1/namespaces/${this.#namespace}/${resource}`, `metadata.name=${name}`),
      );
      this.#running.set(name, { state, watchers });
    }
  }

  #watch(path: string, fieldSelector: string, listener?: ReflectorListener): Watcher {
    const transport = new Transport(this.site.hub.target, AS_KUBELET["user-agent"]);
    const reflector = new Reflector(transport, { path, fieldSelector, protobuf: true, listener });
    return { name: `kubelet's ${path}?${fieldSelector}`, reflector };
  }

  async #renewLease(): Promise<void> {
    const path = leaseOf(this.site.nodeName);
    const spec = { renewTime: new Date().toISOString().replace("Z", "000Z") };
    const answer = await this.#ask("GET", path);
    if (answer?.status === 200) await this.#ask("PUT", path, { ...answer.json, spec });
    if (answer?.status !== 404) return;
    const lease = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: { name: this.site.nodeName }, spec };
    await this.#ask("POST", path.slice(0, path.lastIndexOf("/")), lease);
  }

  async #renewToken(running: RunningPod): Promise<Answer | undefined> {
    const answer = await this.#askForToken(running.state);
    if (answer?.status === 201) running.token = answer.json.status.token;
    return answer;
  }

  #askForToken(metadata: State): Promise<Answer | undefined> {
    const path = `/api/v1/namespaces/${this.#namespace}/serviceaccounts/app/token`;
    return this.#ask("POST", path, tokenRequest({ metadata }));
  }

  #read(path: string): Promise<Answer | undefined> {
    return this.#ask("GET", path, undefined, KUBELET_HEADERS);
  }

  #ask(method: string, path: string, body?: Json, headers = {}): Promise<Answer | undefined> {
    return this.#client.request(method, path, { body, headers, timeoutMs: TIMEOUT_MS }).catch(() => undefined);
  }

  async #createPod(): Promise<void> {
    const name = `app-${++this.#writes}`;
    for (const object of this.#volumesOf(name)) await this.cp.admin.apply(object);
    const [{ nodeName }, spec] = [this.site, { serviceAccountName: "app" }];
    const object = pod(name, { namespace: this.#namespace, nodeName, secrets: [name], configMaps: [name], spec });
    const token = { serviceAccountToken: { path: "token", expirationSeconds: 600 } };
    object.spec.volumes.push({ name: "token", projected: { sources: [token] } });
    await this.cp.admin.create(object);
    this.#podsInCloud.push(name);
  }

  #volumesOf(name: string): Json[] {
    const [data, meta] = [{ write: String(++this.#writes) }, { namespace: this.#namespace }];
    return [secret(name, data, meta), configMap(name, data, meta)];
  }

  async #delete(what: string | Json): Promise<void> {
    this.#deletedUids.add((await this.cp.admin.get(what)).metadata.uid);
    await this.cp.admin.delete(what);
  }
}

function listPath({ reflector: { options } }: Watcher): string {
  return `${options.path}?${new URLSearchParams({ fieldSelector: options.fieldSelector as string })}`;
}

function claimsOf(token: string): Json {
  return JSON.parse(Buffer.from(token.split(".")[1], "base64url").toString());
}

function describe(answer: Answer | undefined): string {
  return answer ? `status ${answer.status}` : "no answer";
}
