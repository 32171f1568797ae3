import { expect, test } from "vitest";
import { ALL_SOURCES, ONE_SOURCE, RateLimiter } from "../../src/auth/rate-limiter.js";

function admitted(gate: RateLimiter, tries: number, source: (index: number) => string, rightful = false): number {
  return Array.from({ length: tries }).filter((_, index) => {
    const leave = gate.enter(source(index));
    leave?.(rightful);
    return leave;
  }).length;
}

test("one address's flood leaves room for another address", () => {
  let now = 0;
  const gate = new RateLimiter(() => now);
  expect(admitted(gate, 1_000, () => "flood")).toBe(ONE_SOURCE.burst);
  expect(admitted(gate, 1, () => "pod")).toBe(1);
  now += 1_000;
  expect(admitted(gate, 1_000, () => "flood")).toBe(ONE_SOURCE.perSecond);
});

test("a flood from many addresses is bounded as a whole", () => {
  let now = 0;
  const gate = new RateLimiter(() => now);
  expect(admitted(gate, 5_000, String)).toBe(ALL_SOURCES.burst);
  now += 1_000;
  expect(admitted(gate, 5_000, String)).toBe(ALL_SOURCES.perSecond);
});

test("rightful tokens use up nothing, but only so many are asked about at once", () => {
  let now = 0;
  const gate = new RateLimiter(() => now);
  expect(admitted(gate, 500, () => "host", true)).toBe(500);
  for (let index = 0; index < ONE_SOURCE.burst; index++) expect(gate.enter("host")).toBeDefined();
  now += 60_000;
  expect(gate.enter("host")).toBeUndefined();
});
