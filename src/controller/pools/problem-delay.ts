import type { Finding } from "./findings.js";
import type { PoolProblem } from "./state.js";

/** Holds back the findings that may pass by themselves. A new leader starts these waits again. */
export class ProblemDelay {
  /** For each pool with such findings, since when each code has been found. */
  private readonly since = new Map<string, Map<string, number>>();

  constructor(private readonly delayMs: number) {}

  /** Returns the problems to publish, one for each code, and when that may change. */
  select(
    pool: string,
    findings: Finding[],
    published: PoolProblem[],
    now: number,
  ): { problems: PoolProblem[]; wakeAt: number } {
    const before = this.since.get(pool);
    const held = new Map<string, number>();
    const due = new Map<string, PoolProblem>();
    for (const { node: _, mayPass, ...problem } of findings) {
      const { code } = problem;
      const since = before?.get(code) ?? now;
      const isHeld = mayPass && now < since + this.delayMs && !published.some((each) => each.code === code);
      if (isHeld) held.set(code, since);
      else if (!due.has(code)) due.set(code, problem);
    }
    if (held.size > 0) this.since.set(pool, held);
    else this.since.delete(pool);
    // A crashing etcd runs for a moment at each restart, which must not withdraw its problem.
    if (held.has("pool-voters-unreachable") || held.has("pool-etcd-failed"))
      for (const problem of published)
        if (problem.code.startsWith("pool-etcd-") && !due.has(problem.code)) due.set(problem.code, problem);
    const problems = [...due.values()].sort((a, b) => (a.code < b.code ? -1 : 1));
    return { problems, wakeAt: Math.min(...held.values()) + this.delayMs };
  }

  forget(pool: string): void {
    this.since.delete(pool);
  }
}
