import { Listeners } from "../base/listeners.js";
import { Backoff, pause } from "../base/time.js";
import type { Connection } from "./connection.js";
import { type CloudResponse, LinkError, type LinkFailure } from "./contract.js";
import { failureToConnect } from "./handshake.js";
import type { Pool } from "./pool.js";
import { faultIn } from "./probe.js";
import { CONGESTED_MS, DEAD_MS, IDLE_MS, SUSPECT_MS, TICK_MS } from "./timings.js";

export type Verdict = { state: "unknown" } | { state: "up" } | { state: "down"; cause: LinkFailure; detail: string };

export type SendProbe = (connection: Connection, signal: AbortSignal) => Promise<CloudResponse>;

interface Probe {
  connection: Connection | undefined;
  outcome: "passed" | LinkError | undefined;
}

function stalled(): LinkError {
  return new LinkError("stalled", false, "the server does not answer");
}

/** Decides whether one server is up, and finds single connections that are dead while it is. */
export class Health {
  verdict: Verdict = { state: "unknown" };
  readonly changed = new Listeners();
  /** A tick has passed, or something else has happened that may end a wait. */
  private readonly stirred = new Listeners();
  /** Counts ticks, so that a frozen process does not take its own absence for the server's silence. */
  private now = 0;
  private heardAt = 0;
  private passedAt = 0;
  private checkedAt = 0;
  private dueAt = 0;
  private readonly cheapRetry = new Backoff(500, 2_500);
  /** For attempts that each cost a TLS handshake. The longest pause leaves 3 s of the 10 s in which to be back. */
  private readonly costlyRetry = new Backoff(1_000, 7_000);

  constructor(
    private readonly pool: Pool,
    private readonly sendProbe: SendProbe,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all([this.keepTime(signal), this.keepChecking(signal)]);
  }

  /** Asks for a probe, no sooner than `gapMs` after the last. */
  doubt(gapMs: number): void {
    this.dueAt = Math.min(this.dueAt, this.checkedAt + gapMs);
    this.stirred.emit();
  }

  onTrouble(error: LinkError): void {
    if (this.verdict.state !== "up") return;
    if (error.failure === "refused") this.declareDown(error);
    else this.doubt(TICK_MS);
  }

  private async keepTime(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await pause(TICK_MS, signal);
      this.now += TICK_MS;
      for (const each of this.pool.connections) if (each.tick(TICK_MS)) this.heardAt = this.now;
      for (const each of this.pool.connections)
        if (this.isDead(each)) each.drop("stalled", "the connection went silent");
      this.pool.sweep();
      this.stirred.emit();
    }
  }

  private async keepChecking(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      if (this.now >= this.dueAt || (this.verdict.state === "up" && this.silenceNeedsProbe())) {
        await this.check(signal);
      } else {
        for (const each of this.pool.connections) if (each.silentMs >= IDLE_MS) each.ping();
        await this.stirred.next(signal);
      }
    }
  }

  /** Whether a probe has passed since this connection began to leave us unanswered. */
  private failsAlone({ unansweredMs }: Connection): boolean {
    return unansweredMs !== undefined && this.passedAt > this.now - unansweredMs;
  }

  private isDead(connection: Connection): boolean {
    // A dial may be waiting for a slow name server.
    const mayBeSlow = connection.dialling || this.now - this.heardAt < SUSPECT_MS;
    return this.failsAlone(connection) && (connection.unansweredMs ?? 0) >= (mayBeSlow ? CONGESTED_MS : DEAD_MS);
  }

  private silenceNeedsProbe(): boolean {
    if (this.now - this.heardAt >= IDLE_MS) return true;
    const sinceCheck = this.now - this.checkedAt;
    return [...this.pool.connections].some((each) => {
      if (Math.min(each.owingMs, sinceCheck) >= SUSPECT_MS) return !this.failsAlone(each);
      return each.isHttp1 && each.exchanges.size > 0 && Math.min(each.silentMs, sinceCheck) >= IDLE_MS;
    });
  }

  private async check(signal: AbortSignal): Promise<void> {
    this.dueAt = Number.POSITIVE_INFINITY;
    const before = this.verdict;
    const finished = new AbortController();
    const outcome = await (before.state === "down"
      ? this.probeForReturn(signal, finished.signal)
      : this.probeTwice(signal, finished.signal));
    finished.abort();
    this.checkedAt = this.now;
    if (signal.aborted || this.verdict !== before) return;
    if (outcome === "passed") this.declareUp();
    else if (outcome) this.declareDown(outcome);
  }

  /** A probe that fails or meets silence is followed by one on a new connection. Undefined leaves things as they are. */
  private async probeTwice(signal: AbortSignal, finished: AbortSignal): Promise<Probe["outcome"]> {
    const before = this.verdict;
    const began = this.now;
    const first = this.startProbe(false, finished);
    let second: Probe | undefined;
    for (const each of this.pool.connections) if (each.silentMs >= SUSPECT_MS || each.owingMs > 0) each.ping();
    for (;;) {
      await this.stirred.next(signal);
      if (signal.aborted || this.verdict !== before) return undefined;
      const elapsed = this.now - began;
      if (first.outcome === "passed") return "passed";
      if (second?.outcome === "passed") {
        if (!first.outcome && first.connection?.isHttp1) this.dropUnpingable(elapsed);
        return "passed";
      }
      if (first.outcome) {
        if (second?.outcome) return second.outcome;
        if (!second && first.outcome.failure === "refused") return first.outcome;
      }
      const silentMs = this.now - Math.max(began, this.heardAt);
      // An open connection answers in one round trip. A link that is not up yet must resolve, connect and shake hands.
      if (silentMs >= (before.state === "up" ? DEAD_MS : SUSPECT_MS + DEAD_MS)) return stalled();
      if (elapsed >= CONGESTED_MS) return before.state === "up" ? undefined : stalled();
      const firstIsLost = first.outcome || Math.min(elapsed, first.connection?.silentMs ?? 0) >= SUSPECT_MS;
      if (firstIsLost) second ??= this.startProbe(true, finished);
    }
  }

  /** While probes meet silence, new ones join them: a black hole's end is seen soon, and a slow dial can still win. */
  private async probeForReturn(signal: AbortSignal, finished: AbortSignal): Promise<Probe["outcome"]> {
    const began = this.now;
    const probes = [this.startProbe(false, finished)];
    while (!signal.aborted && this.now - began < CONGESTED_MS) {
      await this.stirred.next(signal);
      const outcome = probes.find((probe) => probe.outcome)?.outcome;
      if (outcome) return outcome;
      const allSilent = probes.every(({ connection }) => (connection?.silentMs ?? 0) >= DEAD_MS);
      if (allSilent && !signal.aborted) probes.push(this.startProbe(true, finished));
    }
    return stalled();
  }

  private startProbe(fresh: boolean, finished: AbortSignal): Probe {
    const probe: Probe = { connection: undefined, outcome: undefined };
    const ask = async (): Promise<Probe["outcome"]> => {
      probe.connection = this.pool.forProbe(fresh);
      const response = await this.sendProbe(probe.connection, finished);
      // Read to its end, so that an HTTP/1.1 connection can be used again.
      for await (const _ of response.body);
      return faultIn(response) ?? "passed";
    };
    const settle = (outcome: Probe["outcome"]): void => {
      probe.outcome = outcome;
      this.stirred.emit();
    };
    ask().then(settle, (error) => settle(failureToConnect(error, "unreachable")));
    return probe;
  }

  /**
   * HTTP/1.1 has no ping, so the probes' own connection stands for the rest. When it is dead and a new one passes,
   * the reads that have been as silent are ended too. A write is left to its client's patience.
   */
  private dropUnpingable(silentMs: number): void {
    for (const each of this.pool.connections) {
      const onlyReads = [...each.exchanges].every(({ request }) => request.method === "GET");
      if (each.isHttp1 && each.silentMs >= silentMs && onlyReads) each.drop("stalled", "the connection went silent");
    }
  }

  private declareUp(): void {
    this.passedAt = this.heardAt = this.now;
    if (this.verdict.state === "up") return;
    this.cheapRetry.reset();
    this.costlyRetry.reset();
    this.verdict = { state: "up" };
    this.changed.emit();
  }

  private declareDown({ failure, message }: LinkError): void {
    const costly = failure === "tls" || failure === "unauthorized" || failure === "unhealthy";
    this.dueAt = this.now + (costly ? this.costlyRetry : this.cheapRetry).nextMs();
    this.verdict = { state: "down", cause: failure, detail: message };
    this.pool.dropAll(failure, message);
    this.changed.emit();
  }
}
