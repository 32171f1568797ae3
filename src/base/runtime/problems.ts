import { Emitter } from "../async/emitter.js";
import type { Log } from "./log.js";

/** Something that is wrong now, described for the operator who has to fix it. */
export interface Problem {
  /** A stable name that labels a metric, such as `cache-unwritable`. docs/reference/problems.md explains each one. */
  code: string;
  message: string;
  hint: string;
  /** Marks an ordinary wait, as on a first start. It is logged only if it lasts, and does not fail `edgehub status`. */
  waiting?: boolean;
}

/** A problem as the status and the fleet's messages spell it, with `hint` under its public name. */
export type PublicProblem<Own extends Problem = Problem> = Omit<Own, "hint"> & { cure: string };

export function publicProblem<Own extends Problem>({ hint, ...rest }: Own): PublicProblem<Own> {
  return { ...rest, cure: hint };
}

/** A wait is logged after this long. A certificate is normally requested, approved and signed much sooner. */
const WAIT_LIMIT_MS = 30_000;

interface Entry {
  problem: Problem;
  isLogged: boolean;
  logTimer?: NodeJS.Timeout;
}

/** The current problems, at most one for each code. The status, the metrics and the log all come from this list. */
export class Problems {
  readonly changed = new Emitter();
  private readonly current = new Map<string, Entry>();

  constructor(private readonly log: Log) {}

  report(problem: Problem): void {
    const known = this.current.get(problem.code);
    if (known?.problem.message === problem.message && known.problem.waiting === problem.waiting) return;
    const entry = known ?? { problem, isLogged: false };
    entry.problem = problem;
    this.current.set(problem.code, entry);
    if (problem.waiting) entry.logTimer ??= setTimeout(() => this.logOnce(entry), WAIT_LIMIT_MS).unref();
    else this.logOnce(entry);
    this.changed.emit();
  }

  clear(code: string): void {
    const entry = this.remove(code);
    if (!entry) return;
    if (entry.isLogged) this.log.info({ code, was: entry.problem.message }, "problem solved");
    this.changed.emit();
  }

  /** Replaces the problem `code` with `next`. If only the code changes, the old problem is not logged as solved. */
  replace(code: string | undefined, next: Problem | undefined): void {
    if (code && next && next.code !== code) this.remove(code);
    if (next) this.report(next);
    else if (code) this.clear(code);
  }

  list(): Problem[] {
    return [...this.current.values()].map(({ problem }) => problem);
  }

  private remove(code: string): Entry | undefined {
    const entry = this.current.get(code);
    clearTimeout(entry?.logTimer);
    this.current.delete(code);
    return entry;
  }

  private logOnce(entry: Entry): void {
    if (entry.isLogged) return;
    entry.isLogged = true;
    this.log.warn({ code: entry.problem.code, cure: entry.problem.hint }, entry.problem.message);
  }
}
