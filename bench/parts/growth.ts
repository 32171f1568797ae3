import { figure, printTable, verdict } from "./measure.js";

/** A figure may exceed its target by this factor before it counts as growth and not as noise. */
const TOLERANCE = 1.25;

/** The hub's CPU time for each measure, from the fewest slices to the most. */
export class Growth {
  readonly #measures = new Map<string, { scaling: "linear" | "constant"; costs: number[] }>();

  constructor(readonly sizes: number[]) {}

  /** Call this once for each size, in order. */
  add(name: string, scaling: "linear" | "constant", cpuMs: number): void {
    this.#measures.set(name, { scaling, costs: [...(this.#measures.get(name)?.costs ?? []), cpuMs] });
  }

  print(): void {
    const { sizes } = this;
    if (sizes.length < 2) return;
    const ratio = (values: number[]) => values[values.length - 1] / values[0];
    printTable(
      "Growth of the hub's CPU time. A quarter more than the target counts as noise.",
      ["Measure", ...sizes.map(figure), "Growth", "Target"],
      [...this.#measures].map(([name, { scaling, costs }]) => {
        const max = scaling === "linear" ? ratio(sizes) : 1;
        const target = `${figure(max)} ×, ${verdict(ratio(costs) <= max * TOLERANCE)}`;
        return [name, ...costs.map((cost) => `${figure(cost)} ms`), `${figure(ratio(costs))} ×`, target];
      }),
    );
  }
}
