import { expect, test } from "vitest";
import { WorkQueue } from "../../src/controller/work-queue.js";
import { until } from "../lab/index.js";

test("a key is worked once for many events, by one worker at a time, and again after a failure", async () => {
  const [queue, life] = [new WorkQueue(), new AbortController()];
  const started: string[] = [];
  let finishSlow = () => {};
  const slow = new Promise<void>((resolve) => {
    finishSlow = resolve;
  });
  const times = (key) => started.filter((each) => each === key).length;
  for (let event = 0; event < 1000; event++) for (const key of ["slow", "failing"]) queue.add(key);
  expect(queue.size).toBe(2);
  const work = async (key) => {
    started.push(key);
    if (key === "failing" && times(key) < 3) throw new Error("refused");
    if (key === "slow") await slow;
    return undefined;
  };
  const running = queue.run(4, work, life.signal);
  queue.add("slow");
  queue.add("slow");
  await until(() => times("failing") === 3);
  expect(times("slow")).toBe(1);
  finishSlow();
  await until(() => times("slow") === 2);
  life.abort();
  await running;
  expect([started.length, queue.size]).toEqual([5, 0]);
});
