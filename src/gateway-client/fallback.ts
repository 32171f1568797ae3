/**
 * Decides when a link checks the gateway and when the API servers. Checks cost bytes, so the way that is not in use
 * rests: the API servers while the gateway works, and the gateway between its tries while they do.
 */
import { allOrNone, Backoff, Emitter, race, sleep, sleepUntil } from "../base/index.js";
import type { Server } from "../cloud/index.js";

/** A gateway must be up this long before it replaces a direct link, because each switch restarts every watch. */
const TRIAL_MS = 2_000;
/** The pause between tries of a failed gateway. A try that gets as far as TLS costs about 4 kB. */
const RETRY_MS = { first: 1_000, cheapMax: 30_000, costlyMax: 300_000 };
/** The API servers are checked for this long after a doubt about the gateway, by when that has its verdict. */
const DOUBT_MS = 15_000;
/** Requests that went direct get this long for their answers, which is the API server's own limit. */
const DRAIN = { maxMs: 60_000, stepMs: 200 };

export class Fallback {
  /** The gateway is up, but requests still go direct. */
  isOnTrial = false;
  private doubtedAt = Number.NEGATIVE_INFINITY;
  private readonly changed = new Emitter();

  constructor(private readonly gateway: Server) {}

  async run(direct: readonly Server[], signal: AbortSignal): Promise<void> {
    const onDoubt = (): void => {
      this.doubtedAt = performance.now();
      this.changed.emit();
    };
    const subscriptions = [
      this.gateway.health.doubted.add(onDoubt),
      ...[this.gateway, ...direct].map((server) => server.changed.add(() => this.changed.emit())),
    ];
    try {
      await allOrNone(signal, [
        (running) => this.checkGateway(direct, running),
        (running) => this.checkDirect(direct, running),
      ]);
    } finally {
      for (const unsubscribe of subscriptions) unsubscribe();
    }
  }

  private async checkGateway(direct: readonly Server[], signal: AbortSignal): Promise<void> {
    const { gateway } = this;
    const goesDirect = (): boolean => direct.some((server) => server.healthy);
    const isDown = (): boolean => gateway.health.verdict.state === "down";
    const retry = {
      cheap: new Backoff(RETRY_MS.first, RETRY_MS.cheapMax),
      costly: new Backoff(RETRY_MS.first, RETRY_MS.costlyMax),
    };
    const untilReplaced = async (running: AbortSignal): Promise<void> => {
      await this.until(() => gateway.health.verdict.state !== "unknown" || !goesDirect(), running);
      await this.until(() => isDown() || !goesDirect(), running, TRIAL_MS);
      if (isDown() && goesDirect()) return;
      this.isOnTrial = false;
      gateway.changed.emit();
      const since = performance.now();
      await this.until(() => isDown() && goesDirect(), running);
      if (performance.now() - since > RETRY_MS.cheapMax) for (const backoff of Object.values(retry)) backoff.reset();
    };
    while (!signal.aborted) {
      this.isOnTrial = goesDirect();
      await race(signal, [(running) => gateway.health.run(running), untilReplaced]);
      const { verdict } = gateway.health;
      if (verdict.state !== "down") continue;
      gateway.pool.dropAll(verdict.cause, verdict.detail);
      const isCostly = verdict.cause === "tls" || verdict.cause === "unhealthy";
      await this.until(() => !goesDirect(), signal, (isCostly ? retry.costly : retry.cheap).nextMs());
    }
  }

  private async checkDirect(direct: readonly Server[], signal: AbortSignal): Promise<void> {
    const { gateway } = this;
    const doubtLeftMs = (): number => this.doubtedAt + DOUBT_MS - performance.now();
    const hasFailed = (): boolean => gateway.health.verdict.state === "down";
    const isBusy = ({ pool }: Server): boolean =>
      [...pool.connections].some(({ streams }) => [...streams].some((each) => !each.request.endless));
    const untilUnneeded = async (running: AbortSignal): Promise<void> => {
      for (let drainedMs = 0; !running.aborted; drainedMs += DRAIN.stepMs) {
        if (!gateway.healthy) {
          await this.until(() => gateway.healthy, running);
          this.doubtedAt = Number.NEGATIVE_INFINITY;
          drainedMs = 0;
        }
        await sleep(DRAIN.stepMs, running);
        if (gateway.healthy && doubtLeftMs() <= 0 && (drainedMs >= DRAIN.maxMs || !direct.some(isBusy))) return;
      }
    };
    while (!signal.aborted) {
      await this.until(() => hasFailed() || doubtLeftMs() > 0, signal);
      await race(signal, [
        ...direct.map((server) => (running: AbortSignal) => server.health.run(running)),
        untilUnneeded,
      ]);
      for (const server of signal.aborted ? [] : direct) {
        server.health.forgetVerdict();
        for (const each of [...server.pool.connections])
          if (each.purpose !== "upgrade") each.drop("reset", "the hub returned to the gateway");
      }
    }
  }

  private async until(holds: () => boolean, signal: AbortSignal, maxMs = Number.POSITIVE_INFINITY): Promise<void> {
    const end = performance.now() + maxMs;
    while (!signal.aborted && !holds() && performance.now() < end) {
      if (Number.isFinite(end)) await sleepUntil(end - performance.now(), [this.changed], signal);
      else await this.changed.next(signal);
    }
  }
}
