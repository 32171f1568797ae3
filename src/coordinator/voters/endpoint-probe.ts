import { sleep } from "../../base/index.js";
import type { Voter } from "../contract.js";
import { type Etcd, singleKey } from "../etcd/client.js";
import { dial } from "../etcd/dial.js";
import { causeOf } from "../etcd/problem.js";
import type { SitePool } from "../site.js";

/** A read needs one round trip between the voters, and writes nothing to their disks. */
const PROBE = { everyMs: 1_000, limitMs: 2_000 };
/** An older answer says nothing about now, as after a pause of this hub. */
const STALE_MS = 5_000;

export interface EndpointState {
  state: Voter["state"];
  /** Why it is not up. */
  cause: string;
}

export function stateAfter(error: unknown): EndpointState {
  const cause = causeOf(error);
  return { state: /no leader|leader changed|request timed out/i.test(cause) ? "no-quorum" : "down", cause };
}

/** Asks one endpoint again and again for a linearizable read, which it can give only as part of a quorum. */
export class EndpointProbe {
  /** When it last went up, or stopped being up. */
  since = performance.now();
  /** The ID of the member that answers there, in an etcd of one's own. */
  memberId: string | undefined;
  private last: EndpointState = { state: "unknown", cause: "" };
  private answeredAt = 0;

  constructor(
    private readonly pool: SitePool,
    readonly endpoint: URL,
    private readonly onResult: () => void,
  ) {}

  get result(): EndpointState {
    const isStale = this.last.state === "up" && performance.now() - this.answeredAt > STALE_MS;
    return isStale ? { state: "unknown", cause: "" } : this.last;
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.probeUntilFailure(signal).catch((error) => signal.aborted || this.set(stateAfter(error)));
      await sleep(PROBE.everyMs, signal);
    }
  }

  private async probeUntilFailure(signal: AbortSignal): Promise<void> {
    const { etcd } = (await this.timed(dial(this.pool, [this.endpoint], signal))) ?? {};
    if (!etcd) return;
    const close = (): void => etcd.close();
    signal.addEventListener("abort", close);
    try {
      if (!this.pool.voters && !signal.aborted) this.memberId = (await this.timed(etcd.status())).memberId;
      while (!signal.aborted) {
        await this.timed(etcd.read(singleKey(this.pool.keyRoot)), etcd);
        this.answeredAt = performance.now();
        this.set({ state: "up", cause: "" });
        await sleep(PROBE.everyMs, signal);
      }
    } finally {
      signal.removeEventListener("abort", close);
      close();
    }
  }

  /**
   * A late answer counts as none, but the call goes on, so that a slow network needs no new connection. Halfway, `etcd`
   * is asked something that needs no quorum, to tell a silent voter from one that waits for the others.
   */
  private timed<Result>(call: Promise<Result>, etcd?: Etcd): Promise<Result> {
    let result: EndpointState = { state: "down", cause: "no answer" };
    const noteAnswer = (): void => {
      result = { state: "no-quorum", cause: "no leader" };
    };
    const timers = [
      setTimeout(() => etcd?.status().then(noteAnswer, () => {}), PROBE.limitMs / 2),
      setTimeout(() => this.set(result), PROBE.limitMs),
    ];
    return call.finally(() => timers.forEach(clearTimeout));
  }

  private set(result: EndpointState): void {
    if ((result.state === "up") !== (this.last.state === "up")) this.since = performance.now();
    this.last = result;
    this.onResult();
  }
}
