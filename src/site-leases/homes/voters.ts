/** Keeps a connection to each of etcd's endpoints, and knows for how long each has seen one unbroken store. */
import { messageOf, Notifier, sleep, withinTime } from "../../base/index.js";
import type { Etcd, SitePool } from "../../coordinator/index.js";
import { unavailable } from "./leases.js";

const PROBE_MS = 1_500;
/** A voter that had no quorum for this long may have missed a whole other life of the store. */
const GAP_MS = 5_000;
/** After this long without an answer, a read also goes to the next voter. */
const HEDGE_MS = 300;
const ROUND_PAUSE_MS = 100;
/** The first outlasts an election of etcd's. Both are well within client-go's usual 5 s for a request. */
const READ_MS = { usual: 2_500, whileDown: 700 };

/** One connection. etcd cannot be emptied or restored without closing it. */
export class Voter {
  /** The life in which this connection has begun a range of versions. */
  numberedLife: string | undefined;
  private life: string | undefined;
  private steadySince = Infinity;
  private confirmedAt = -Infinity;

  constructor(readonly etcd: Etcd) {}

  get isAnswering(): boolean {
    return !this.etcd.isClosed && performance.now() - this.confirmedAt < 2 * PROBE_MS;
  }

  /** Notes a linearizable read. Returns for how long, when it was sent, the store had surely lost nothing. */
  confirm(life: string | undefined, sentAt: number): number {
    const now = performance.now();
    if (life !== this.life || now - this.confirmedAt > GAP_MS) this.steadySince = now;
    [this.life, this.confirmedAt] = [life, Math.max(sentAt, this.confirmedAt)];
    return Math.max(0, sentAt - this.steadySince);
  }
}

export class Voters {
  private readonly connected = new Map<string, Voter>();
  private preferred = 0;
  private lastFailure = "no answer";
  private answeredAt = performance.now();

  constructor(private readonly pool: () => SitePool) {}

  get fault(): string | undefined {
    return performance.now() - this.answeredAt > GAP_MS ? this.lastFailure : undefined;
  }

  /** Connects to every endpoint, so that the others' connections are old already when one voter dies. */
  async run(probe: (voter: Voter) => Promise<unknown>, signal: AbortSignal): Promise<void> {
    const keep = async (endpoint: URL): Promise<void> => {
      const voter = new Voter(await this.pool().connect(endpoint));
      const close = (): void => voter.etcd.close();
      signal.addEventListener("abort", close);
      this.connected.set(endpoint.href, voter);
      while (!signal.aborted && !voter.etcd.isClosed) {
        // A failed probe is soon repeated, so that an election of etcd's does not count as a gap.
        const pauseMs = await this.attempt(voter, probe).then(
          () => PROBE_MS,
          () => PROBE_MS / 3,
        );
        await sleep(pauseMs, signal);
      }
      signal.removeEventListener("abort", close);
      this.connected.delete(endpoint.href);
      close();
    };
    const kept = new Set<string>();
    // A managed pool's endpoints appear once this hub has its certificate.
    for (; !signal.aborted; await sleep(PROBE_MS / 2, signal))
      for (const endpoint of this.pool().endpoints) {
        if (kept.has(endpoint.href)) continue;
        kept.add(endpoint.href);
        keep(endpoint)
          .catch((error) => this.noteFailure(error))
          .finally(() => kept.delete(endpoint.href));
      }
  }

  /** Resolves to the first voter's answer. `read` may run several times at once, so it must be safe to repeat. */
  async first<Result>(read: (voter: Voter) => Promise<Result>, signal: AbortSignal): Promise<Result> {
    const ended = new Notifier();
    let answer: { result: Result } | undefined;
    await withinTime(this.fault ? READ_MS.whileDown : READ_MS.usual, signal, async (limit) => {
      while (!answer && !limit.aborted) {
        for (const [index, voter] of this.candidates()) {
          if (answer || limit.aborted) break;
          const win = (result: Result): void => {
            if (!answer) [answer, this.preferred] = [{ result }, index];
          };
          this.attempt(voter, read)
            .then(win, () => {})
            .finally(() => ended.notify());
          await ended.next(limit, HEDGE_MS);
        }
        if (!answer) await sleep(ROUND_PAUSE_MS, limit);
      }
    });
    if (!answer) throw unavailable(`the pool's etcd has no quorum that this node can reach: ${this.lastFailure}`);
    return answer.result;
  }

  /** The voter that answered last comes first, and those that have gone silent come last. */
  private candidates(): [index: number, voter: Voter][] {
    const rank = ([index, voter]: [number, Voter]): number =>
      Number(!voter.isAnswering) * 2 + Number(index !== this.preferred);
    return this.pool()
      .endpoints.flatMap(({ href }, index): [number, Voter][] => {
        const voter = this.connected.get(href);
        return voter && !voter.etcd.isClosed ? [[index, voter]] : [];
      })
      .sort((a, b) => rank(a) - rank(b));
  }

  private async attempt<Result>(voter: Voter, read: (voter: Voter) => Promise<Result>): Promise<Result> {
    try {
      const result = await read(voter);
      [this.answeredAt, this.lastFailure] = [performance.now(), "no answer"];
      return result;
    } catch (error) {
      this.noteFailure(error);
      throw error;
    }
  }

  /** The first cause is kept, so that the problem's text does not change with each endpoint. */
  private noteFailure(error: unknown): void {
    if (this.lastFailure === "no answer") this.lastFailure = messageOf(error);
  }
}
