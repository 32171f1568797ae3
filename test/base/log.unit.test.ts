import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { quietLog } from "../../src/base/runtime/log.js";
import { Problems } from "../../src/base/runtime/problems.js";

let lines: Record<string, unknown>[];
const method = (level: string) => (fields: object, msg: string) => lines.push({ level, msg, ...fields });
const log = { debug: method("debug"), info: method("info"), warn: method("warn"), error: method("error") };

beforeEach(() => {
  lines = [];
  vi.useFakeTimers();
});
afterEach(() => vi.useRealTimers());

test("an error that keeps coming is logged once a minute with a count, and hides no other", () => {
  const quiet = quietLog(log);
  for (let second = 0; second < 600; second++) {
    for (let each = 0; each < 10; each++) quiet.error({ second }, "a request failed");
    if (second === 300) quiet.warn({}, "something else");
    vi.advanceTimersByTime(1_000);
  }
  const failures = lines.filter(({ level }) => level === "error");
  expect(failures).toHaveLength(20 + 10);
  expect(failures.reduce((sum, { repeats }) => sum + Number(repeats ?? 1), 0)).toBe(6_000);
  expect(lines).toContainEqual({ level: "warn", msg: "something else" });

  vi.advanceTimersByTime(120_000);
  quiet.error({}, "a request failed");
  expect(lines.at(-1)).toEqual({ level: "error", msg: "a request failed" });
});

test("a wait is logged only if it lasts, and a problem that gives way to another is not called solved", () => {
  const problems = new Problems(log);
  const problem = (code: string, waiting = false) => ({ code, message: `it is ${code}`, cure: "", waiting });
  problems.report(problem("brief", true));
  expect(problems.list()).toHaveLength(1);
  problems.replace("brief", problem("pending", true));
  vi.advanceTimersByTime(29_000);
  expect(lines).toEqual([]);
  vi.advanceTimersByTime(1_000);
  problems.replace("pending", problem("denied"));
  problems.replace("denied", undefined);
  expect(lines.map(({ code, msg }) => `${code}: ${msg}`)).toEqual([
    "pending: it is pending",
    "denied: it is denied",
    "denied: problem solved",
  ]);
  expect(problems.list()).toEqual([]);
});
