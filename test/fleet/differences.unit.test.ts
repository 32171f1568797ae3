import { expect, test } from "vitest";
import { findDifferences } from "../../src/fleet-agent/differences.js";
import { podOf } from "./simulated-node.js";

const cached = (phase = "Running", fields = {}) => ({
  pod: podOf("till", 1, { phase }),
  ...{ runtimeUid: "u", restarts: true, containers: [{ name: "main", running: phase === "Running" }], ...fields },
});
const container = (state: string, fields = {}) => ({
  ...{ podUid: "u", namespace: "shop", pod: "till", name: "main", state, isStatic: false, ...fields },
});

test.for([
  ["a restarted container", [cached()], [container("exited"), container("running")], []],
  ["a container that has stopped", [cached()], [container("exited")], ["stopped after 4 s"]],
  ["one that has been removed", [cached()], [], ["missing after 4 s"]],
  ["a Job's that has finished", [cached("Running", { restarts: false })], [container("exited")], []],
  ["a pod that is being set up", [cached("Pending")], [], ["missing after 60 s"]],
  ["a pod whose init container runs", [cached("Pending")], [container("running", { name: "init" })], []],
  ["a pod that is terminating", [cached("Terminating")], [container("exited")], []],
  ["a container of no cached pod", [], [container("running")], ["unexpected after 60 s"]],
  ["a static pod with no mirror", [], [container("running", { isStatic: true })], []],
  [
    "a pod's predecessor of the same name",
    [cached()],
    [container("running", { podUid: "old" })],
    ["missing after 4 s", "unexpected after 60 s"],
  ],
] as const)("%s", ([, pods, containers, expected]) => {
  const found = findDifferences([...pods], [...containers] as never);
  expect(found.map(({ kind, graceMs }) => `${kind} after ${graceMs / 1000} s`)).toEqual(expected);
});
