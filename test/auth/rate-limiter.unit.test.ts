import { expect, test } from "vitest";
import { ALL_SOURCES, ONE_SOURCE, RateLimiter } from "../../src/auth/rate-limiter.js";

function admitted(limiter: RateLimiter, tries: number, source: (index: number) => string, wasValid = false): number {
  return Array.from({ length: tries }).filter((_, index) => {
    const release = limiter.enter(source(index));
    release?.(wasValid);
    return release;
  }).length;
}

test("one address's flood leaves room for another address", () => {
  let now = 0;
  const limiter = new RateLimiter(() => now);
  expect(admitted(limiter, 1_000, () => "flood")).toBe(ONE_SOURCE.burst);
  expect(admitted(limiter, 1, () => "pod")).toBe(1);
  now += 1_000;
  expect(admitted(limiter, 1_000, () => "flood")).toBe(ONE_SOURCE.perSecond);
});

test("a flood from many addresses is bounded as a whole", () => {
  let now = 0;
  const limiter = new RateLimiter(() => now);
  expect(admitted(limiter, 5_000, String)).toBe(ALL_SOURCES.burst);
  now += 1_000;
  expect(admitted(limiter, 5_000, String)).toBe(ALL_SOURCES.perSecond);
});

test("valid tokens use up nothing, but only so many are asked about at once", () => {
  let now = 0;
  const limiter = new RateLimiter(() => now);
  expect(admitted(limiter, 500, () => "host", true)).toBe(500);
  for (let index = 0; index < ONE_SOURCE.burst; index++) expect(limiter.enter("host")).toBeDefined();
  now += 60_000;
  expect(limiter.enter("host")).toBeUndefined();
});
