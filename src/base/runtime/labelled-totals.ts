type Labels = Record<string, string>;

/** Totals by label values, for what is counted with each request: prom-client sorts and checks the labels every time. */
export class LabelledTotals {
  private readonly root: Branch = { total: 0, branches: new Map() };

  constructor(private readonly labelNames: readonly string[]) {}

  /** `values` are in the order of the names. Whoever gives them keeps their number bounded. */
  add(values: readonly (string | number)[], amount: number): void {
    let at = this.root;
    for (const value of values) {
      let next = at.branches.get(value);
      if (!next) {
        next = { total: 0, branches: new Map() };
        at.branches.set(value, next);
      }
      at = next;
    }
    at.total += amount;
  }

  samples(at = this.root, labels: Labels = {}, depth = 0): [labels: Labels, total: number][] {
    const name = this.labelNames[depth];
    if (name === undefined) return [[labels, at.total]];
    return [...at.branches].flatMap(([value, next]) =>
      this.samples(next, { ...labels, [name]: String(value) }, depth + 1),
    );
  }
}

interface Branch {
  total: number;
  branches: Map<string | number, Branch>;
}
