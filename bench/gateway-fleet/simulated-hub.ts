/** A hub with no cache and no clients. Its link, its health checks and its coding are the real hub's. */
import { buffer } from "node:stream/consumers";
import { Backoff, Emitter, Problems, sleep } from "../../src/base/index.js";
import { CloudSource, nodePrincipal, Objects } from "../../src/cache/index.js";
import { CloudClient, type Credentials } from "../../src/cloud/index.js";
import { GatewayServer, type Shared } from "../../src/gateway-client/gateway-server.js";
import { keyOf, type Query, queryForName, type RawObject } from "../../src/kube/index.js";

export const HEARTBEAT_MS = 10_000;
export const CONFIG_MAPS = ["a", "b", "c", "d"].map((letter) => `settings-${letter}`);
const QUIET = { debug() {}, info() {}, warn() {}, error() {} };
const HEARTBEAT = { client: "kubelet", resource: "leases", verb: "update" };

export interface Observer {
  onSlice(hub: SimulatedHub, slice: RawObject): void;
  /** With Infinity for one that failed or took longer than kubelet waits. */
  onHeartbeat(hub: SimulatedHub, ms: number): void;
}

function queriesOf(nodeName: string): Query[] {
  const core = (resource: string) => ({ group: "", version: "v1", resource, namespace: "", labels: [], fields: [] });
  return [
    { ...core("endpointslices"), group: "discovery.k8s.io" },
    core("services"),
    { ...core("pods"), fields: [{ field: "spec.nodeName", equal: true, value: nodeName }] },
    queryForName(core("nodes"), "", nodeName),
    ...CONFIG_MAPS.map((name) => queryForName(core("configmaps"), "default", name)),
  ];
}

export const WATCHES = queriesOf("").length;

export class SimulatedHub {
  readonly cloud: CloudClient;
  readonly counts = { wrongBases: 0, plainBytes: 0, codedBytes: 0 };
  openWatches = 0;
  readonly #source: CloudSource;

  /** Nothing listens on `closedPort`, so it cannot go direct. */
  constructor(
    readonly name: string,
    credentials: Credentials,
    { port, closedPort }: { port: number; closedPort: number },
    private readonly observer: Observer,
  ) {
    const url = new URL(`https://127.0.0.1:${port}`);
    const shared: Shared = { url, ca: undefined, changed: new Emitter(), failure: undefined, counts: this.counts };
    this.cloud = new CloudClient({
      servers: [new URL(`https://127.0.0.1:${closedPort}`)],
      balance: "priority",
      credentials: { current: () => credentials, changed: new Emitter() },
      env: {},
      userAgent: "simulated-hub",
      log: QUIET,
      problems: new Problems(QUIET),
      onTraffic() {},
      makeGateway: (settings, routeTo) => new GatewayServer({ ...settings, route: routeTo(url) }, shared),
    });
    this.#source = new CloudSource(this.cloud, "simulated-hub");
  }

  /** The first heartbeat comes after `phaseMs`. */
  start(phaseMs: number, signal: AbortSignal): void {
    void this.cloud.run(signal);
    for (const query of queriesOf(this.name)) void this.#follow(query, signal);
    void this.#beat(phaseMs, signal);
  }

  /** Lists once, and then resumes its watch with the pauses of the hub's reflector. */
  async #follow(query: Query, signal: AbortSignal): Promise<void> {
    const spec = { identity: "node", query, asked: "protobuf", single: false } as const;
    const [principal, objects, backoff] = [nodePrincipal("kubelet"), new Objects(), new Backoff(200, 8_000)];
    let state: Awaited<ReturnType<CloudSource["list"]>> | undefined;
    while (!signal.aborted) {
      try {
        while (!this.#source.origin() && !signal.aborted) await this.#source.changed.next(signal);
        if (!state) {
          state = await this.#source.list(spec, principal, () => {}, signal, objects);
          objects.apply(objects.changesTo(state.items.splice(0)));
        }
        const held = { objects, checkpoint: state.checkpoint };
        const batches = await this.#source.watch(spec, { ...state, held }, principal, signal);
        backoff.reset();
        this.openWatches++;
        try {
          for await (const batch of batches)
            for (const event of batch) state = this.#apply(event, state, objects, query);
        } finally {
          this.openWatches--;
        }
      } catch {
        await sleep(backoff.nextMs(), signal);
      }
    }
  }

  #apply(event, state, objects: Objects, { resource }: Query) {
    if (event.type === "ERROR") return undefined;
    if (event.type === "BOOKMARK") return Object.assign(state, { checkpoint: event.version });
    objects.apply(new Map([[keyOf(event.item), event.type === "DELETED" ? undefined : event.item]]));
    if (resource === "endpointslices") this.observer.onSlice(this, event.item);
    return Object.assign(state, { checkpoint: event.item.version });
  }

  /** As kubelet, it sends back the Lease that it last got, and reads it again after a failure. */
  async #beat(phaseMs: number, signal: AbortSignal): Promise<void> {
    const path = `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${this.name}?timeout=10s`;
    const send = async (method: string, object?: object) => {
      const { status, body } = await this.cloud.request({
        credentialMode: "node",
        method,
        path,
        headers: { "content-type": "application/json" },
        body: object && Buffer.from(JSON.stringify(object)),
        account: HEARTBEAT,
        signal: AbortSignal.timeout(HEARTBEAT_MS),
      });
      const text = await buffer(body);
      if (status !== 200) throw new Error(`${status}`);
      return JSON.parse(String(text));
    };
    let lease: { spec: object } | undefined;
    for (await sleep(phaseMs, signal); !signal.aborted; ) {
      const began = performance.now();
      try {
        const spec = { holderIdentity: this.name, renewTime: new Date().toISOString().replace("Z", "000Z") };
        lease = await send("PUT", { ...(lease ?? (await send("GET"))), spec });
      } catch {
        lease = undefined;
      }
      this.observer.onHeartbeat(this, lease ? performance.now() - began : Number.POSITIVE_INFINITY);
      await sleep(HEARTBEAT_MS - ((performance.now() - began) % HEARTBEAT_MS), signal);
    }
  }
}
