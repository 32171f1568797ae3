import { expect, test } from "vitest";
import { wishOf } from "../../src/autonomy/spec.js";

const SWITCH = "node.beta.openyurt.io/autonomy";
const BINDING = "apps.openyurt.io/binding";
const DURATION = "node.openyurt.io/autonomy-duration";

test.each([
  [{}, { is: "off" }],
  [{ [SWITCH]: "false" }, { is: "off" }],
  [{ [SWITCH]: "true" }, { is: "on" }],
  [{ [BINDING]: "true" }, { is: "on" }],
  [{ [DURATION]: "1h30m" }, { is: "on", seconds: 5400 }],
  [{ [DURATION]: "1ms" }, { is: "on", seconds: 1 }],
  [{ [DURATION]: "0" }, { is: "on" }],
  [{ [DURATION]: "-5s" }, { is: "on" }],
  [{ [SWITCH]: "true", [DURATION]: "5m" }, { is: "on" }],
  [{ [BINDING]: "true", [DURATION]: "5 minutes" }, { is: "on" }],
  [
    { [SWITCH]: "false", [DURATION]: "5m" },
    { is: "on", seconds: 300 },
  ],
])("the annotations %j mean %j", (annotations, wish) => {
  expect(wishOf({ annotations })).toEqual(wish);
});

test.each([
  [SWITCH, "yes", '"true" or "false"'],
  [BINDING, "True", '"true" or "false"'],
  [DURATION, "5 minutes", '"5m"'],
  [DURATION, "300", '"5m"'],
  [DURATION, "9999999h", '"5m"'],
  [DURATION, "x\n".repeat(100_000), '"5m"'],
])("a bad %s leaves autonomy off, and one short line says what is accepted (%#)", (name, value, accepted) => {
  const wish = wishOf({ annotations: { [name]: value } });
  expect(wish).toEqual({ is: "off", problem: expect.stringContaining(accepted) });
  expect(wish).toMatchObject({ problem: expect.stringMatching(new RegExp(`^the annotation ${name} .{1,170}$`)) });
});

test("a cloud node is never autonomous", () => {
  const labels = { "openyurt.io/is-edge-worker": "false" };
  expect(wishOf({ annotations: { [SWITCH]: "true" }, labels })).toEqual({ is: "off" });
});
