import { createHash } from "node:crypto";

/** Choices that follow from a seed alone. */
export class Random {
  #drawn = 0;

  constructor(readonly seed: number) {}

  below(limit: number): number {
    return (
      createHash("sha256")
        .update(`${this.seed} ${this.#drawn++}`)
        .digest()
        .readUInt32BE() % limit
    );
  }

  oneIn(times: number): boolean {
    return this.below(times) === 0;
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)];
  }

  /** Every choice comes once before any comes again. */
  *deal<T>(choices: readonly T[]): Generator<T, never> {
    for (;;) {
      const deck = [...choices];
      while (deck.length) yield deck.splice(this.below(deck.length), 1)[0];
    }
  }
}
