import { figure, printTable, verdict } from "./measure.js";

/** What a figure may grow by beyond its target before that counts as growth, and not as noise. */
const TOLERANCE = 1.25;

/** The hub's CPU time for each measure, from the fewest slices to the most. */
export class Growth {
  readonly #measures = new Map<string, { law: "linear" | "constant"; costs: number[] }>();

  constructor(readonly sizes: number[]) {}

  /** Once for each size, in their order. */
  add(name: string, law: "linear" | "constant", cpuMs: number): void {
    this.#measures.set(name, { law, costs: [...(this.#measures.get(name)?.costs ?? []), cpuMs] });
  }

  print(): void {
    const { sizes } = this;
    if (sizes.length < 2) return;
    const ratio = (values: number[]) => values[values.length - 1] / values[0];
    printTable(
      "Growth of the hub's CPU time. A quarter more than the target counts as noise.",
      ["Measure", ...sizes.map(figure), "Growth", "Target"],
      [...this.#measures].map(([name, { law, costs }]) => {
        const max = law === "linear" ? ratio(sizes) : 1;
        const target = `${figure(max)} ×, ${verdict(ratio(costs) <= max * TOLERANCE)}`;
        return [name, ...costs.map((cost) => `${figure(cost)} ms`), `${figure(ratio(costs))} ×`, target];
      }),
    );
  }
}
