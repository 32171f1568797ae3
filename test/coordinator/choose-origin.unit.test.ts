import { expect, test } from "vitest";
import { chooseOrigin } from "../../src/coordinator/follower/choose-origin.js";

const USUAL = { replica: "unavailable", hasCloud: true, hasLeader: true, isOnDisk: true, waitedMs: 60_000 } as const;

test.each([
  [{ replica: "current" }, "pool"],
  [{ replica: "current", hasCloud: false }, "pool"],
  [{ waitedMs: 2_000 }, "expected"],
  [{ waitedMs: 4_000 }, "cloud"],
  [{ waitedMs: 4_000, isOnDisk: false }, "expected"],
  [{ waitedMs: 4_000, isOnDisk: false, hasLeader: false }, "cloud"],
  [{ waitedMs: 4_000, isOnDisk: false, hasCloud: false }, "expected"],
  [{ waitedMs: 0, hasCloud: false }, undefined],
  [{ waitedMs: 0, replica: "excluded" }, "cloud"],
  [{ replica: "ahead" }, "cloud"],
  [{ replica: "ahead", hasCloud: false, hasLeader: false }, "pool"],
] as const)("a view with %o comes from %s", (inputs, origin) => {
  expect(chooseOrigin({ ...USUAL, ...inputs })).toBe(origin);
});
