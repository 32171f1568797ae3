import { getEventListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test, vi } from "vitest";
import { Cancellation } from "../../src/base/async/cancellation.js";
import { withinTime } from "../../src/base/async/time.js";

const HOUR_MS = 3_600_000;
const untilAborted = (signal: AbortSignal) => sleep(HOUR_MS, undefined, { signal });

test("a time limit holds through garbage collections, and leaves nothing on the outer signal", async (context) => {
  setFlagsFromString("--expose-gc");
  const collecting = setInterval(runInNewContext("gc"), 5);
  context.onTestFinished(() => clearInterval(collecting));
  const { signal } = new AbortController();
  await expect(withinTime(200, signal, untilAborted)).rejects.toMatchObject({
    cause: { message: "no answer within 0.2 s" },
  });
  expect(getEventListeners(signal, "abort")).toEqual([]);
});

test("limited work ends with its outer signal, and does not begin after it", async () => {
  const outer = new AbortController();
  const running = withinTime(HOUR_MS, outer.signal, untilAborted);
  outer.abort("stopping");
  await expect(running).rejects.toMatchObject({ cause: "stopping" });
  const work = vi.fn();
  await expect(withinTime(HOUR_MS, outer.signal, work)).rejects.toBe("stopping");
  expect(work).not.toHaveBeenCalled();
});

test("a Cancellation tells each listener once, not one that was removed, and works in Node's own calls", async () => {
  const cancellation = new Cancellation();
  const [kept, removed] = [vi.fn(() => cancellation.removeEventListener("abort", removed)), vi.fn()];
  for (const listener of [kept, kept, removed]) cancellation.addEventListener("abort", listener);
  const waiting = untilAborted(cancellation);
  cancellation.abort("gone");
  cancellation.abort("again");
  await expect(waiting).rejects.toMatchObject({ cause: "gone" });
  expect([kept.mock.calls.length, removed.mock.calls.length]).toEqual([1, 0]);
});
