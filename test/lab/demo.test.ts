import { expect, test } from "vitest";
import { Program, run } from "./index.js";

const DEMO = ["--import", "tsx", "scripts/demo/main.ts"];

test("the demo shows an outage from start to end, and its keys cut and restore the link", async () => {
  const { code, stdout, stderr } = await run(process.execPath, [...DEMO, "--keep"], {
    input: "crq",
    timeoutMs: 110_000,
  });
  expect(code, stderr).toBe(0);
  expect(stdout).toMatch(/camera, till +from the cloud.*camera, till +from the cache.*scales, till +from the cloud/s);
  expect(stdout).toMatch(/DELETED camera.*MODIFIED till.*ADDED scales/);
  expect(stdout).toMatch(/cut the link \.\.\.\s+The hub is offline.*restore the link \.\.\.\s+The hub is online/s);
});

test("the kubectl line that the demo prints works, and its servers end when it is killed", async () => {
  const demo = new Program(process.execPath, [...DEMO, "--keep"]);
  await demo.waitUntil(() => demo.stdout.includes("quit"));
  const [asNode, asAdmin] = demo.stdout.match(/^.*--kubeconfig.*$/gm);
  expect((await run("sh", ["-c", asAdmin])).code).toBe(0);
  expect((await run("sh", ["-c", asNode])).stdout).toMatch(/scales.*\ntill/);

  await demo.kill();
  for (const line of [asNode, asAdmin]) {
    await expect.poll(async () => (await run("sh", ["-c", line])).stderr, { timeout: 20_000 }).toContain("refused");
  }
});

test("the pool demo shows three hubs, a leader's death and a relayed follower", async () => {
  const { code, stdout, stderr } = await run(process.execPath, [...DEMO, "--pool"], { timeoutMs: 110_000 });
  expect(code, stderr).toBe(0);
  expect(stdout).toMatch(/leads after .*dead.*follower +relayed.*marked as delegated/s);
  expect(stdout).toMatch(/page is at http:\/\/127.0.0.1:\d+\/.*edge-1 +shop-7 +unknown.*shop-7 +relayed/s);
});

test("the demo names an option that it does not have", async () => {
  const { code, stderr } = await run(process.execPath, [...DEMO, "--kep"]);
  expect([code, stderr]).toEqual([1, expect.stringMatching(/^The demo has no option --kep\..*--keep.*\n$/)]);
});
