import { Emitter } from "../async/emitter.js";
import type { Log } from "./log.js";

/** Something that is wrong now, in words for the person who has to mend it. */
export interface Problem {
  /** Stable and from a small set, such as `cache-unwritable`: it labels a metric. docs/troubleshooting.md has each. */
  code: string;
  message: string;
  hint: string;
  /** A part waits for something, as on any first start. It is logged only if it lasts, and fails no `edgehub status`. */
  waiting?: boolean;
}

/** A problem as the status and the fleet's messages spell it, with `hint` under its public name. */
export type PublicProblem<Own extends Problem = Problem> = Omit<Own, "hint"> & { cure: string };

export function publicProblem<Own extends Problem>({ hint, ...rest }: Own): PublicProblem<Own> {
  return { ...rest, cure: hint };
}

/** A certificate is asked for, approved and signed well within this. */
const WAIT_LIMIT_MS = 30_000;

interface Entry {
  problem: Problem;
  isLogged: boolean;
  patience?: NodeJS.Timeout;
}

/** The one list of current problems, which feeds the status, the metrics and the log. One problem for each code. */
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
    if (problem.waiting) entry.patience ??= setTimeout(() => this.logOnce(entry), WAIT_LIMIT_MS).unref();
    else this.logOnce(entry);
    this.changed.emit();
  }

  clear(code: string): void {
    const entry = this.remove(code);
    if (!entry) return;
    if (entry.isLogged) this.log.info({ code, was: entry.problem.message }, "problem solved");
    this.changed.emit();
  }

  /** For a part whose one trouble goes through several codes: giving way to another is not being solved. */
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
    clearTimeout(entry?.patience);
    this.current.delete(code);
    return entry;
  }

  private logOnce(entry: Entry): void {
    if (entry.isLogged) return;
    entry.isLogged = true;
    this.log.warn({ code: entry.problem.code, cure: entry.problem.hint }, entry.problem.message);
  }
}
