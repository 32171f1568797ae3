/** The clients of the Lease model: electors that act as client-go's do, writers that race, and a watcher. */
import { sleep } from "../../../src/base/index.js";
import type { Client, Json } from "../../lab/index.js";
import type { Random } from "../random.js";
import { type Belief, type History, LEASES, NAMESPACE, sightingOf } from "./history.js";

export interface Timings {
  leaseSeconds: number;
  renewDeadlineMs: number;
  retryMs: number;
  requestMs: number;
}

/** A program is killed, gives its Lease up after it has stopped leading, or is cut from its hub and leads on. */
export type Ending = "kill" | "release" | "cut";

/** client-go waits up to this many more retry periods between its attempts to acquire. */
const JITTER = 1.2;

export function microTime(): string {
  return new Date().toISOString().replace("Z", "000Z");
}

export function newLease(name: string, spec: Json): Json {
  return { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: { name, namespace: NAMESPACE }, spec };
}

/** One run of a leader-elected program, from its start until it has lost the Lease or is stopped. */
export class Elector {
  static #runs = 0;
  readonly #name: string;
  #lease: Json;
  #observed = { spec: "", at: 0 };
  #belief: Belief | undefined;

  constructor(
    readonly history: History,
    readonly hub: Client,
    readonly lease: string,
    readonly identity: string,
    readonly timings: Timings,
    readonly random: Random,
  ) {
    this.#name = `${identity}#${++Elector.#runs}`;
  }

  /** The reason of `signal` is an `Ending`. */
  async run(signal: AbortSignal): Promise<void> {
    const { retryMs } = this.timings;
    const stopLeading = () => {
      if (this.#belief && signal.reason !== "cut") this.#belief.to = Math.min(this.#belief.to, performance.now());
    };
    signal.addEventListener("abort", stopLeading);
    while (!signal.aborted && !(await this.#acquireOrRenew(signal)))
      await sleep(retryMs + this.random.below(retryMs * JITTER), signal);
    while (!signal.aborted && performance.now() < this.#belief.to) {
      await sleep(retryMs, signal);
      if (!signal.aborted && performance.now() < this.#belief.to) await this.#acquireOrRenew(signal);
    }
    if (signal.reason === "release" && this.#isHolder)
      await this.#write({ leaseDurationSeconds: 1, renewTime: microTime(), acquireTime: microTime() });
  }

  get #isHolder(): boolean {
    return this.#lease?.spec.holderIdentity === this.identity;
  }

  get #isUnexpired(): boolean {
    return performance.now() < this.#observed.at + this.#lease.spec.leaseDurationSeconds * 1000;
  }

  async #acquireOrRenew(signal: AbortSignal): Promise<boolean> {
    const { leaseSeconds, retryMs, renewDeadlineMs, requestMs } = this.timings;
    const claim = () => {
      const [now, { acquireTime, leaseTransitions = -1 }] = [microTime(), this.#lease?.spec ?? {}];
      const term = this.#isHolder ? { acquireTime, leaseTransitions } : { leaseTransitions: leaseTransitions + 1 };
      const holder = { holderIdentity: this.identity, leaseDurationSeconds: leaseSeconds };
      return this.#write({ ...holder, renewTime: now, acquireTime: now, ...term });
    };
    // A holder first tries without reading.
    if (!(this.#isHolder && this.#isUnexpired && (await claim()))) {
      const answer = await this.history.send(this.hub, "GET", this.lease, requestMs);
      if (answer?.status === 200) this.#observe(answer.json);
      else if (answer?.status === 404) this.#lease = undefined;
      else return false;
      const isTaken = this.#lease?.spec.holderIdentity && this.#isUnexpired && !this.#isHolder;
      if (signal.aborted || isTaken || !(await claim())) return false;
    }
    const now = performance.now();
    if (signal.aborted || now > this.#belief?.to) return false;
    if (!this.#belief) {
      this.#belief = { lease: this.lease, client: this.#name, from: now, to: now };
      this.history.beliefs.push(this.#belief);
    }
    this.#belief.to = now + retryMs + renewDeadlineMs;
    return true;
  }

  async #write(spec: Json): Promise<boolean> {
    const [method, body] = this.#lease
      ? ["PUT" as const, { ...this.#lease, spec }]
      : ["POST" as const, newLease(this.lease, spec)];
    const answer = await this.history.send(this.hub, method, this.lease, this.timings.requestMs, body);
    if (answer?.status < 300) this.#observe(answer.json);
    return answer?.status < 300;
  }

  #observe(lease: Json): void {
    const spec = JSON.stringify(lease.spec);
    if (spec !== this.#observed.spec) this.#observed = { spec, at: performance.now() };
    this.#lease = lease;
  }
}

/** Has every hub read one Lease, and then write it at the same moment. */
export async function race(
  history: History,
  hubs: () => Client[],
  lease: string,
  timings: Timings,
  signal: AbortSignal,
) {
  const { leaseSeconds, requestMs, retryMs } = timings;
  for (; !signal.aborted; await sleep(retryMs, signal)) {
    const racers = hubs();
    const answers = await Promise.all(racers.map((hub) => history.send(hub, "GET", lease, requestMs)));
    const spec = { holderIdentity: "all", leaseDurationSeconds: leaseSeconds };
    const write = (hub: Client, index: number) => {
      const { status, json } = answers[index] ?? {};
      if (status === 404) return history.send(hub, "POST", lease, requestMs, newLease(lease, spec));
      return status === 200 && history.send(hub, "PUT", lease, requestMs, json);
    };
    await Promise.all(racers.map(write));
  }
}

/** Watches one Lease at the site, and resumes from its last version until it gets 410. */
export async function follow(
  history: History,
  hubs: () => Client[],
  lease: string,
  random: Random,
  signal: AbortSignal,
) {
  const path = `${LEASES}?fieldSelector=metadata.name=${lease}`;
  let at: { list: string; lease: number } | undefined;
  const watchOnce = async (hub: Client) => {
    if (!at) {
      const { json, headers } = await hub.request("GET", path, { timeoutMs: 1_000, headers: history.headers });
      if (headers["x-edgehub-source"] !== "site" || !json.items?.[0]) return;
      at = { list: json.metadata.resourceVersion, lease: Number(json.items[0].metadata.resourceVersion) };
    }
    const url = `${hub.url}${path}&watch=true&timeoutSeconds=5&resourceVersion=${at.list}`;
    const response = await fetch(url, { signal: AbortSignal.timeout(6_000), headers: history.headers });
    if (response.status === 410) at = undefined;
    if (response.status !== 200) return void (await response.body.cancel());
    let rest = "";
    for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
      const lines = (rest + text).split("\n");
      rest = lines.pop();
      for (const { type, object } of lines.map((line) => JSON.parse(line))) {
        if (type === "ERROR" && object.code === 410) at = undefined;
        if (type === "ERROR" || signal.aborted) return;
        history.steps.push({ lease, before: at.lease, after: sightingOf(object) });
        at = { list: object.metadata.resourceVersion, lease: Number(object.metadata.resourceVersion) };
      }
    }
  };
  for (; !signal.aborted; await sleep(300, signal)) await watchOnce(random.pick(hubs())).catch(() => {});
}
