import { expect, test } from "vitest";
import { autonomySpecOf } from "../../src/autonomy/spec.js";

const SWITCH = "node.beta.openyurt.io/autonomy";
const BINDING = "apps.openyurt.io/binding";
const DURATION = "node.openyurt.io/autonomy-duration";

test.each([
  [{}, { kind: "off" }],
  [{ [SWITCH]: "false" }, { kind: "off" }],
  [{ [SWITCH]: "true" }, { kind: "on" }],
  [{ [BINDING]: "true" }, { kind: "on" }],
  [{ [DURATION]: "1h30m" }, { kind: "on", seconds: 5400 }],
  [{ [DURATION]: "1ms" }, { kind: "on", seconds: 1 }],
  [{ [DURATION]: "0" }, { kind: "on" }],
  [{ [DURATION]: "-5s" }, { kind: "on" }],
  [{ [SWITCH]: "true", [DURATION]: "5m" }, { kind: "on" }],
  [{ [BINDING]: "true", [DURATION]: "5 minutes" }, { kind: "on" }],
  [
    { [SWITCH]: "false", [DURATION]: "5m" },
    { kind: "on", seconds: 300 },
  ],
])("the annotations %j mean %j", (annotations, autonomySpec) => {
  expect(autonomySpecOf({ annotations })).toEqual(autonomySpec);
});

test.each([
  [SWITCH, "yes", '"true" or "false"'],
  [BINDING, "True", '"true" or "false"'],
  [DURATION, "5 minutes", '"5m"'],
  [DURATION, "300", '"5m"'],
  [DURATION, "9999999h", '"5m"'],
  [DURATION, "x\n".repeat(100_000), '"5m"'],
])("a bad %s leaves autonomy off, and one short line says what is accepted (%#)", (name, value, accepted) => {
  const autonomySpec = autonomySpecOf({ annotations: { [name]: value } });
  expect(autonomySpec).toEqual({ kind: "off", problem: expect.stringContaining(accepted) });
  expect(autonomySpec).toMatchObject({
    problem: expect.stringMatching(new RegExp(`^the annotation ${name} .{1,170}$`)),
  });
});

test("a cloud node is never autonomous", () => {
  const labels = { "openyurt.io/is-edge-worker": "false" };
  expect(autonomySpecOf({ annotations: { [SWITCH]: "true" }, labels })).toEqual({ kind: "off" });
});
