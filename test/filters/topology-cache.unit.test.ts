import { expect, onTestFinished, test } from "vitest";
import { Emitter } from "../../src/base/async/emitter.js";
import { LINGER_MS, TopologyCache } from "../../src/filters/topology-cache.js";
import { ManualClock } from "../base/manual-clock.js";

function startTopologyCache() {
  const informer = () => ({
    changed: new Emitter(),
    query: undefined,
    setQuery(query) {
      this.query = query;
    },
  });
  const informers = { services: informer(), ownNode: informer(), members: informer() };
  const [clock, stop] = [new ManualClock(), new AbortController()];
  const cache = new TopologyCache({ nodeName: "a", poolFromFlag: "", ...informers, problems: { clear() {} }, clock });
  const running = cache.run(stop.signal);
  onTestFinished(() => {
    stop.abort();
    return running;
  });
  const watched = () => Object.values(informers).flatMap(({ query }) => query?.resource ?? []);
  return { cache, clock, watched };
}

test("Services are watched from a client's first request until a while after its last", async () => {
  const { cache, clock, watched } = startTopologyCache();
  expect(watched()).toEqual([]);
  cache.retain("topology")();
  await clock.advance(LINGER_MS - 1);
  cache.retain("topology")();
  await clock.advance(LINGER_MS - 1);
  expect(watched()).toEqual(["services"]);
  await clock.advance(1);
  expect(watched()).toEqual([]);
});

test("an open watch keeps Services watched after the other clients have left", async () => {
  const { cache, clock, watched } = startTopologyCache();
  const release = cache.retain("topology");
  cache.retain("topology")();
  await clock.advance(2 * LINGER_MS);
  expect(watched()).toEqual(["services"]);
  release();
  await clock.advance(LINGER_MS);
  expect(watched()).toEqual([]);
});

test("the watches of the Node and of Services each end in their own time", async () => {
  const { cache, clock, watched } = startTopologyCache();
  cache.retain("pool")();
  await clock.advance(LINGER_MS / 2);
  cache.retain("topology")();
  expect(watched()).toEqual(["services", "nodes"]);
  await clock.advance(LINGER_MS / 2);
  expect(watched()).toEqual(["services"]);
  await clock.advance(LINGER_MS / 2);
  expect(watched()).toEqual([]);
});
