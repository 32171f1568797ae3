import { expect, onTestFinished, test } from "vitest";
import { useCloud } from "../hub/setup.js";
import { startPool } from "./pool.js";

const cloud = useCloud();

test("a leader that loses its link or is stopped hands over", async () => {
  const pool = await startPool(cloud.cp);
  onTestFinished(() => {
    return pool.stop();
  });
  const first = await pool.leader();
  await first.goOffline();
  const second = await pool.leader();
  expect(second).not.toBe(first);
  await second.hub.stop();
  const third = await pool.leader(
    pool.sites.filter((site) => site !== second),
    5000,
  );
  expect(third).not.toBe(first);
});
