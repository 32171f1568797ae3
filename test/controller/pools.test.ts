import { afterAll, beforeAll, expect, test } from "vitest";
import { type ControlPlane, type Program, startControlPlane } from "../lab/index.js";
import { labelPool, startPoolController, startPoolNode, untilPoolSettles } from "../lab/managed-pool.js";
import { ScriptedHub, writeThroughVoters } from "./pool-rig.js";

let cp: ControlPlane;
let controller: Program;
beforeAll(async () => {
  cp = await startControlPlane();
  controller = await startPoolController(cp);
});
afterAll(async () => {
  await controller?.kill();
  await cp?.stop();
});

test("forms", async () => {
  const names = ["a", "b", "c"];
  const nodes = await Promise.all(names.map((name) => startPoolNode(cp, name)));
  const hubs = nodes.map((each) => new ScriptedHub(each));
  for (const hub of hubs) hub.start();
  await labelPool(cp, "Shop_7", ...names);
  const { current } = await untilPoolSettles(cp, names);
  expect(current.voters).toHaveLength(3);
  await writeThroughVoters(hubs[0], current);
  await Promise.all([...hubs, ...nodes].map((each) => each.stop()));
});
