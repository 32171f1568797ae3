import { expect, test } from "vitest";
import { chooseOrigin } from "../../src/coordinator/choose-origin.js";

const USUAL = { copy: "lacking", hasCloud: true, hasLeader: true, isOnDisk: true, waitedMs: 60_000 } as const;

test.each([
  [{ copy: "vouched" }, "pool"],
  [{ copy: "vouched", hasCloud: false }, "pool"],
  [{ waitedMs: 2_000 }, "expected"],
  [{ waitedMs: 4_000 }, "cloud"],
  [{ waitedMs: 4_000, isOnDisk: false }, "expected"],
  [{ waitedMs: 4_000, isOnDisk: false, hasLeader: false }, "cloud"],
  [{ waitedMs: 4_000, isOnDisk: false, hasCloud: false }, "expected"],
  [{ waitedMs: 0, hasCloud: false }, undefined],
  [{ waitedMs: 0, copy: "barred" }, "cloud"],
  [{ copy: "ahead" }, "cloud"],
  [{ copy: "ahead", hasCloud: false, hasLeader: false }, "pool"],
] as const)("a view with %o comes from %s", (facts, origin) => {
  expect(chooseOrigin({ ...USUAL, ...facts })).toBe(origin);
});
