import { Writable } from "node:stream";
import { expect, test } from "vitest";
import { nodePrincipal } from "../../src/cache/principal.js";
import { Mirror } from "../../src/cache/watch/mirror.js";
import { WatchStream } from "../../src/proxy/reads/watch-stream.js";
import { catalogInMemory, queryOf, SHELL, World } from "./world.js";

test("an event is encoded once for 500 watchers, also for those with a selector", async () => {
  const world = new World();
  const view = await catalogInMemory().ensure({ identity: "node", query: queryOf(""), asked: "json", single: false });
  await view.replace(nodePrincipal("reader"), { representation: "json", listEnvelope: SHELL, checkpoint: 1 }, []);
  const objects = await view.read();
  const mirror = new Mirror(view, objects);
  const frames: Buffer[] = [];
  for (let index = 0; index < 500; index++) {
    const stream = new WatchStream({ view, objects, matcher: index % 2 ? () => true : undefined }, 1, false, undefined);
    stream.pipeTo(new Writable({ write: (frame, _, done) => frames.push(frame) && done() }));
    mirror.join(stream, 1, true);
  }
  world.change("x", "a");
  await mirror.receive(world.eventsAfter(1), new AbortController().signal);
  expect([frames.length, new Set(frames).size]).toEqual([500, 1]);
  expect(JSON.parse(String(frames[0]))).toMatchObject({ type: "ADDED", object: { metadata: { name: "x" } } });
});
