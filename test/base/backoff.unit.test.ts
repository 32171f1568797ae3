import { expect, test } from "vitest";
import { Backoff } from "../../src/base/async/time.js";

const delays = (backoff, count) => Array.from({ length: count }, () => backoff.nextMs());

test.for([
  [0, [500, 1_000, 2_000, 3_500, 3_500]],
  [0.5, [750, 1_500, 3_000, 5_250, 5_250]],
  [1, [1_000, 2_000, 4_000, 7_000, 7_000]],
])("delays double up to the limit, and a random %d scales them between half and all", ([random, expected]) => {
  expect(delays(new Backoff(1_000, 7_000, () => random), 5)).toEqual(expected);
});

test("each delay gets its own jitter", () => {
  const draws = [0, 1, 0.5];
  expect(delays(new Backoff(1_000, 1_000, () => draws.shift()), 3)).toEqual([500, 1_000, 750]);
});

test("a long outage stays at the limit, and a reset starts again from the first delay", () => {
  const backoff = new Backoff(1_000, 7_000, () => 1);
  expect(delays(backoff, 5_000).at(-1)).toBe(7_000);
  backoff.reset();
  expect(delays(backoff, 2)).toEqual([1_000, 2_000]);
});
