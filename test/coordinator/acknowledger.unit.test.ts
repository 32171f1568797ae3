import { expect, onTestFinished, test, vi } from "vitest";
import { Emitter } from "../../src/base/index.js";
import { CurrentSite } from "../../src/coordinator/current-site.js";
import { acknowledge } from "../../src/coordinator/managed/acknowledger.js";

test("nothing is acknowledged while a feature drains, nor what has changed meanwhile; a failed drain is repeated", async () => {
  const [site, changed, stop] = [new CurrentSite(), new Emitter(), new AbortController()];
  const drains: { resolve(): void; reject(error: Error): void }[] = [];
  site.beforeAcknowledging(() => new Promise((resolve, reject) => drains.push({ resolve, reject })));
  const patch = vi.fn(async () => stop.abort());
  let using = "g1";
  const options = {
    hub: {
      nodeName: "a",
      cloud: { link: { state: "online" }, linkChanged: new Emitter() },
      problems: { report() {}, clear() {} },
    },
    node: { changed: new Emitter(), read: async () => ({ uid: "u", version: 7, assignment: "{}" }) },
    tools: {
      ApiClient: class {
        patch = patch;
      },
      ApiStatusError: class {},
    },
    durable: () => ({ version: 1, using, certified: [] }),
    changed,
    drain: () => site.drain(),
  };
  const running = acknowledge(options as never, stop.signal);
  onTestFinished(() => stop.abort());
  const drain = (nth: number) => vi.waitUntil(() => drains[nth], { timeout: 10_000 });

  const first = await drain(0);
  using = "g2";
  first.resolve();
  (await drain(1)).reject(new Error("not yet"));
  const third = await drain(2);
  expect(patch).not.toHaveBeenCalled();
  third.resolve();
  await running;
  const annotations = { "edgehub.io/pool-acknowledged": '{"version":1,"using":"g2","certified":[]}' };
  expect(patch.mock.calls).toEqual([["/api/v1/nodes/a", { metadata: { resourceVersion: "7", annotations } }]]);
});
