export interface Levelling {
  /** The mean of each third of the run. The first is warm-up, in which the bounded tables fill. */
  thirds: [number, number, number];
  /** The most that the last third may be. */
  allowed: number;
  isLevel: boolean;
}

/** A series has levelled off if its last third is no more than `share` and `slack` above its middle third. */
export function levelling(series: readonly number[], share: number, slack: number): Levelling {
  const [first, middle, last] = [0, 1, 2].map((third) => {
    const part = series.slice(Math.round((series.length * third) / 3), Math.round((series.length * (third + 1)) / 3));
    return part.reduce((sum, value) => sum + value, 0) / part.length;
  });
  const allowed = middle * (1 + share) + slack;
  return { thirds: [first, middle, last], allowed, isLevel: last <= allowed };
}
