import { setMaxListeners } from "node:events";
import { pino } from "pino";
import { Backoff, sleep, waitAtMost } from "../async/time.js";
import { messageOf } from "../errors.js";
import { type Log, quietLog, RecentLog } from "./log.js";
import { Problems } from "./problems.js";

/** The backoff for restarting a failed task. Nodes are unattended, so no operator would restart it. */
const RESTART_MS = { first: 1_000, max: 60_000 };
/** This is well within the time that systemd and kubelet allow for a stop. */
const STOP_LIMIT_MS = 5_000;

export type Task = (signal: AbortSignal) => Promise<void>;

/** The basis of every long-running command: a log, the problems, and supervised tasks that stop on SIGTERM. */
export class Runtime {
  readonly log: Log;
  readonly recentLog = new RecentLog();
  readonly problems: Problems;
  private readonly stopping = new AbortController();
  private readonly waiting: [string, Task][] = [];
  private readonly running: Promise<void>[] = [];
  private readonly cleanups: (() => Promise<void>)[] = [];
  private started = false;
  private readonly signalled = new Promise<string>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, resolve);
  });

  constructor(level: string) {
    const formatters = { level: (label: string) => ({ level: label }) };
    const write = (line: string): void => {
      this.recentLog.add(line);
      process.stderr.write(line);
    };
    this.log = quietLog(pino({ level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters }, { write }));
    // A log that cannot be written must not crash the hub, which is the node's only way to the API.
    process.stderr.on("error", () => {});
    this.problems = new Problems(this.log);
    setMaxListeners(0, this.stopping.signal);
  }

  /** Runs `task` until the stop. No task runs before `serve`, so that bad input prints one line and nothing else. */
  start(name: string, task: Task): void {
    if (this.started) this.running.push(this.supervise(name, task));
    else this.waiting.push([name, task]);
  }

  /** Registers a cleanup. At the stop, all cleanups run concurrently before the tasks are aborted. */
  beforeStop(cleanup: () => Promise<void>): void {
    this.cleanups.push(cleanup);
  }

  /** Starts the tasks. Resolves after SIGTERM or SIGINT, once they have ended or run out of time. */
  async serve(): Promise<void> {
    this.started = true;
    process.on("unhandledRejection", (error) => {
      this.log.error({ cause: messageOf(error), stack: (error as Error)?.stack }, "an error was not handled");
    });
    for (const [name, task] of this.waiting.splice(0)) this.start(name, task);
    this.log.info({ signal: await this.signalled }, "stopping");
    await waitAtMost(STOP_LIMIT_MS, Promise.allSettled(this.cleanups.map((cleanup) => cleanup())));
    this.stopping.abort();
    await waitAtMost(STOP_LIMIT_MS, Promise.all(this.running));
  }

  private async supervise(name: string, task: Task): Promise<void> {
    const { signal } = this.stopping;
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
