import { Emitter } from "../base/index.js";
import { hashKey, type RecordTable } from "../storage/index.js";
import { areSame } from "./addresses.js";
import type { Survey } from "./cached-objects.js";
import { agrees, verdictOn } from "./handover.js";
import { MAX_PODS_OF_A_NODE, type PodEndpointState } from "./pod-endpoint-state.js";
import type { PodState } from "./pod-state.js";

/** The state of a pod that was deleted, or has not started since the machine did. */
const ABSENT = { addresses: [], ready: false };

interface Held {
  fact: PodEndpointState;
  /** These are on the monotonic clock. */
  changedAt: number;
  agreedAt?: number | undefined;
}

/** The facts about this node's pods. Each change shows at once, and resolves when it is on disk. */
export class OwnPodStates {
  readonly changed = new Emitter();
  /** Oldest change first. */
  private readonly held = new Map<string, Held>();
  private lastClaim = 0;
  private heardAt = 0;

  constructor(private readonly table: Pick<RecordTable, "keys" | "get" | "put" | "delete">) {}

  get all(): PodEndpointState[] {
    return [...this.held.values()].map(({ fact }) => fact);
  }

  /** Whether the pod has a fact that the cloud has not caught up with. */
  isPending(uid: string): boolean {
    return this.pending(uid) !== undefined;
  }

  async load(): Promise<void> {
    for (const key of await this.table.keys()) {
      const stored = await this.table.get(key);
      if (!stored) continue;
      const fact: PodEndpointState = JSON.parse(stored.value.toString());
      this.held.set(fact.uid, { fact, changedAt: performance.now() });
      this.lastClaim = Math.max(this.lastClaim, fact.claim);
    }
  }

  /** Takes kubelet's word. `before` is the pod as the cloud had it. */
  async learn(pod: PodState, before: PodState, cloudHasIt: boolean): Promise<void> {
    this.heardAt = performance.now();
    const old = this.pending(pod.uid);
    if (old && agrees(old, pod) && (old.claim > 0 || cloudHasIt)) return;
    // Kubelet goes on naming the address of a sandbox that has died. That must not take it back from its new owner.
    const isClaim = pod.ready === true || !areSame(pod.addresses, (old ?? before).addresses);
    const claim = (): number => (isClaim ? this.nextClaim() : Math.max(old?.claim ?? 0, 1));
    if (!cloudHasIt || old || this.isContested(pod))
      return this.set(factOf(pod, old?.former ?? before.addresses, claim()));
    // One that was handed over still covers old objects, and all objects of a cloud that went back to a backup.
    const past = this.held.get(pod.uid);
    if (!past || agrees(past.fact, pod)) return;
    await this.set({ ...past.fact, addresses: pod.addresses, ready: pod.ready, claim: claim() }, past.changedAt);
  }

  /** Kubelet read `pod` and sent no patch. With another address it would have had one, and must have died first. */
  async confirm(pod: PodState): Promise<void> {
    const addresses = this.pending(pod.uid)?.addresses;
    if (addresses && (addresses.length === 0 || areSame(addresses, pod.addresses))) await this.learn(pod, pod, true);
  }

  /**
   * The link has dropped. Kubelet will say nothing of a pod that stays as it is, and the cloud will mark it not ready
   * all the same. This keeps it in its Services until the cloud has heard otherwise.
   */
  async presume(pods: Iterable<PodState>): Promise<void> {
    const unspoken = [...pods].filter((pod) => pod.ready && pod.addresses.length > 0 && !this.isPending(pod.uid));
    await Promise.all(unspoken.map((pod) => this.set(factOf(pod, pod.addresses, 0))));
  }

  /** The machine has booted, so no address is what it was. Returns the facts that this adds. */
  async voidAll(pods: Iterable<PodState>): Promise<PodEndpointState[]> {
    const pending = this.all.filter(({ uid }) => this.isPending(uid));
    const unspoken = [...pods].filter((pod) => pod.addresses.length > 0 && !this.isPending(pod.uid));
    const added = unspoken.map((pod) => factOf({ ...pod, ...ABSENT }, pod.addresses, 1));
    await Promise.all([...pending.map((fact) => ({ ...fact, ...ABSENT })), ...added].map((fact) => this.set(fact)));
    return added;
  }

  /** Leaves those that have changed since. */
  async withdraw(facts: PodEndpointState[]): Promise<void> {
    const unchanged = facts.filter((fact) => this.held.get(fact.uid)?.fact === fact);
    await Promise.all(unchanged.map(({ uid }) => this.forget(uid)));
  }

  /** For a link that has been up since `upAt`. `pods` are the cloud's, and `survey` is of the present facts. */
  async handOver(pods: Map<string, PodState> | undefined, survey: Survey, upAt: number): Promise<void> {
    const now = performance.now();
    const since = (time: number): number => now - Math.max(time, upAt);
    const review = (held: Held): Promise<void> | undefined => {
      const { fact } = held;
      const pod = pods?.get(fact.uid);
      const isGone = pods !== undefined && !pod && survey.isCurrent;
      if (isGone && fact.until === undefined && !agrees(fact, ABSENT)) return this.set({ ...fact, ...ABSENT });
      const [isLacked, namedAt] = [survey.lacked.has(fact), survey.namedAt.get(fact)];
      const podAgrees = pod ? agrees(fact, pod) : isGone;
      held.agreedAt = podAgrees && !isLacked && survey.isCurrent ? (held.agreedAt ?? now) : undefined;
      const verdict = verdictOn(fact, {
        isLacked,
        isNamed: namedAt !== undefined,
        podAgrees,
        agreedMs: since(held.agreedAt ?? now),
        ageMs: since(held.changedAt),
        silenceMs: since(this.heardAt),
      });
      if (verdict === "keep") return undefined;
      if (verdict === "forget") return this.forget(fact.uid);
      return this.set({ ...fact, until: Math.max(namedAt ?? 0, (podAgrees && pod?.version) || 0) });
    };
    await Promise.all([...this.held.values()].map(review));
  }

  private pending(uid: string): PodEndpointState | undefined {
    const fact = this.held.get(uid)?.fact;
    return fact?.until === undefined ? fact : undefined;
  }

  private isContested({ uid, addresses, hostNetwork }: PodState): boolean {
    const hasOne = (fact: PodEndpointState): boolean => fact.addresses.some((address) => addresses.includes(address));
    return !hostNetwork && this.all.some((fact) => fact.uid !== uid && this.isPending(fact.uid) && hasOne(fact));
  }

  private nextClaim(): number {
    this.lastClaim = Math.max(this.lastClaim, 1) + 1;
    return this.lastClaim;
  }

  private async set(fact: PodEndpointState, changedAt = performance.now()): Promise<void> {
    this.held.delete(fact.uid);
    this.held.set(fact.uid, { fact, changedAt });
    const [oldest] = this.held.keys();
    const evicted = oldest && this.held.size > MAX_PODS_OF_A_NODE && this.forget(oldest);
    this.changed.emit();
    // What only repeats the cache is not worth the flash, as a link may drop many times a day.
    const key = hashKey(fact.uid);
    await (fact.claim > 0 ? this.table.put(key, Buffer.from(JSON.stringify(fact))) : this.table.delete(key));
    await evicted;
  }

  private async forget(uid: string): Promise<void> {
    this.held.delete(uid);
    this.changed.emit();
    await this.table.delete(hashKey(uid));
  }
}

function factOf(
  { namespace, name, uid, addresses, ready, hostNetwork }: PodState,
  former: string[],
  claim: number,
): PodEndpointState {
  return { namespace, name, uid, addresses, ready, hostNetwork, former, claim };
}
