import { setMaxListeners } from "node:events";
import { pino } from "pino";
import { Backoff, sleep } from "../async/time.js";
import { messageOf } from "../errors.js";
import type { Log } from "./log.js";
import { Problems } from "./problems.js";
import { quietLog } from "./quiet-log.js";

/** A task that fails is started again: no one is there to restart it. */
const RESTART_MS = { first: 1_000, max: 60_000 };
/** Well within the time that systemd and kubelet allow a stop. */
const STOP_LIMIT_MS = 5_000;

export type Task = (signal: AbortSignal) => Promise<void>;

/** What every long-running command has: a log, its problems, and tasks that end together on SIGTERM. */
export class Runtime {
  readonly log: Log;
  readonly problems: Problems;
  private readonly life = new AbortController();
  private readonly waiting: [string, Task][] = [];
  private readonly running: Promise<void>[] = [];
  private readonly cleanups: (() => Promise<void>)[] = [];
  private started = false;
  private readonly signalled = new Promise<string>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, resolve);
  });

  constructor(level: string) {
    const formatters = { level: (label: string) => ({ level: label }) };
    this.log = quietLog(
      pino({ level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters }, process.stderr),
    );
    // A log that cannot be written must not take the node's API with it.
    process.stderr.on("error", () => {});
    this.problems = new Problems(this.log);
    setMaxListeners(0, this.life.signal);
  }

  /** Runs `task` from `serve` until the stop. Nothing runs before, so that bad input leaves one line and no more. */
  start(name: string, task: Task): void {
    if (this.started) this.running.push(this.supervise(name, task));
    else this.waiting.push([name, task]);
  }

  /** Runs at the stop, before the tasks end, all such at once. */
  beforeStop(cleanup: () => Promise<void>): void {
    this.cleanups.push(cleanup);
  }

  /** Resolves after SIGTERM or SIGINT, once all has ended. */
  async serve(): Promise<void> {
    this.started = true;
    process.on("unhandledRejection", (error) => {
      this.log.error({ cause: messageOf(error), stack: (error as Error)?.stack }, "an error was not handled");
    });
    for (const [name, task] of this.waiting.splice(0)) this.start(name, task);
    this.log.info({ signal: await this.signalled }, "stopping");
    await Promise.race([Promise.allSettled(this.cleanups.map((cleanup) => cleanup())), sleep(STOP_LIMIT_MS)]);
    this.life.abort();
    await Promise.race([Promise.all(this.running), sleep(STOP_LIMIT_MS)]);
  }

  private async supervise(name: string, task: Task): Promise<void> {
    const { signal } = this.life;
    const backoff = new Backoff(RESTART_MS.first, RESTART_MS.max);
    while (!signal.aborted) {
      const startedAt = performance.now();
      try {
        return await task(signal);
      } catch (error) {
        if (!signal.aborted)
          this.log.error({ task: name, cause: messageOf(error), stack: (error as Error)?.stack }, "a task failed");
        if (performance.now() - startedAt > RESTART_MS.max) backoff.reset();
        await sleep(backoff.nextMs(), signal);
      }
    }
  }
}
