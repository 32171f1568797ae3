import { expect, onTestFinished, test, vi } from "vitest";
import { WriteQueue } from "../../src/storage/write-queue.js";

test("a disk that hangs holds a bounded queue, in which small writes have room of their own", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const commit = vi.fn(() => new Promise<void>(() => {}));
  const queue = new WriteQueue(commit, () => {});
  const goesOn = async (key: string, bytes: number) => {
    const resolved = vi.fn();
    void queue.write([{ key, value: Buffer.alloc(bytes) }]).then(resolved);
    await vi.advanceTimersByTimeAsync(2_000);
    return resolved.mock.calls.length > 0;
  };
  const countUntilFull = async (keyOf: (index: number) => string, bytes: number) => {
    let count = 0;
    while (count < 100 && (await goesOn(keyOf(count), bytes))) count++;
    return count;
  };
  expect(await countUntilFull(() => "same", 1_000_000)).toBe(100);
  expect(await countUntilFull((index) => `large-${index}`, 1_000_000)).toBe(6);
  expect(await countUntilFull((index) => `small-${index}`, 60_000)).toBe(69);
  expect(commit).toHaveBeenCalledTimes(1);
});
