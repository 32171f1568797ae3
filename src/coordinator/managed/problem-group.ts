import type { Problem, Problems } from "../../base/index.js";

/** Problems that are reported and cleared together. Those with one code become one problem. */
export class ProblemGroup {
  private codes: string[] = [];

  constructor(private readonly problems: Problems) {}

  set(found: (Problem | undefined)[]): void {
    const byCode = new Map<string, Problem>();
    for (const problem of found.filter((each) => each !== undefined)) {
      const first = byCode.get(problem.code);
      const message = first ? `${first.message}; ${problem.message}` : problem.message;
      byCode.set(problem.code, { ...(first && !first.waiting ? first : problem), message });
    }
    for (const code of this.codes) if (!byCode.has(code)) this.problems.clear(code);
    for (const problem of byCode.values()) this.problems.report(problem);
    this.codes = [...byCode.keys()];
  }
}
