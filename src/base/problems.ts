import { Listeners } from "./listeners.js";
import type { Log } from "./log.js";

/** Something that is wrong now, in words for the person who has to mend it. */
export interface Problem {
  /** Stable and from a small set, such as `cache-unwritable`: it labels a metric. */
  code: string;
  message: string;
  cure: string;
}

/** The one list of current problems, which feeds the status, the metrics and the log. One problem for each code. */
export class Problems {
  readonly changed = new Listeners();
  private readonly current = new Map<string, Problem>();

  constructor(private readonly log: Log) {}

  report(problem: Problem): void {
    const known = this.current.get(problem.code);
    if (known?.message === problem.message) return;
    this.current.set(problem.code, problem);
    if (!known) this.log.warn({ code: problem.code, cure: problem.cure }, problem.message);
    this.changed.emit();
  }

  clear(code: string): void {
    if (!this.current.delete(code)) return;
    this.log.info({ code }, "problem solved");
    this.changed.emit();
  }

  list(): Problem[] {
    return [...this.current.values()];
  }
}
