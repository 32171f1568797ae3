import fc from "fast-check";
import { expect, test } from "vitest";
import { nodePrincipal } from "../../src/cache/principal.js";
import { Mirror } from "../../src/cache/watch/mirror.js";
import { Checker } from "../model/checker.js";
import { catalogInMemory, queryOf, SHELL, stateIn, storeOf, World } from "./world.js";

const step = fc.record({
  verb: fc.constantFrom("change", "change", "change", "deliver", "overtaken", "list", "compact", "join"),
  name: fc.constantFrom("x", "y", "z"),
  team: fc.constantFrom("a", "b", undefined),
  amount: fc.integer({ min: 0, max: 4 }),
});

async function play(steps) {
  const world = new World();
  const spec = { identity: "node", query: queryOf(""), asked: "json", single: false } as const;
  const view = await catalogInMemory().ensure(spec);
  const list = () =>
    view.replace(
      nodePrincipal("reader"),
      { representation: "json", listEnvelope: SHELL, checkpoint: world.version },
      world.items(),
    );
  await list();
  const mirror = new Mirror(view, await view.read());
  const watchers = [];
  let compactedAt = 0;
  let upstream = new AbortController();

  function join(from) {
    const [checker, store] = [new Checker(`watcher from ${from}`), storeOf(world.items("", from))];
    const listener = checker.listener();
    listener.complete(store, from);
    const watcher = {
      checker,
      store,
      ended: false,
      end: () => Object.assign(watcher, { ended: true }),
      send(events) {
        for (const { type, item, version } of events) {
          if (type === "BOOKMARK") listener.complete(store, version);
          else if (type === "DELETED") store.delete(item.name);
          else store.set(item.name, stateIn(item));
          if (item) listener.changed(item.name, store.get(item.name));
        }
      },
    };
    const outcome = mirror.join(watcher, from, true);
    if (outcome !== "expired") watchers.push(watcher);
    if (outcome !== "rewound") return;
    upstream.abort();
    upstream = new AbortController();
  }

  /** With no amount, all that there is, and a bookmark. */
  function deliver(amount = 0) {
    if (mirror.position < compactedAt) return mirror.bridgeGap(list);
    const events = world.eventsAfter(mirror.position);
    const batch = amount ? events.slice(0, amount) : [...events, { type: "BOOKMARK", version: world.version } as const];
    return mirror.receive(batch, upstream.signal);
  }

  join(world.version);
  for (const { verb, name, team, amount } of steps) {
    if (verb === "change") world.change(name, team);
    if (verb === "list") await list();
    if (verb === "compact") compactedAt = Math.max(compactedAt, world.version - amount);
    // An overtaken delivery is still being stored when a watcher joins.
    const delivery = (verb === "deliver" || verb === "overtaken") && deliver(amount);
    if (verb === "join" || verb === "overtaken") join(Math.max(1, world.version - amount * 2));
    await delivery;
  }
  for (let tries = 0; tries < watchers.length + 3; tries++) await deliver();
  return { world, watchers, objects: mirror.objects };
}

test("F22: through lists, rewinds and compactions, a watcher gets every change in order or is told 410", async () => {
  let lasted = 0;
  await fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 40, size: "max" }), async (steps) => {
      const { world, watchers, objects } = await play(steps);
      expect(storeOf(objects.sorted())).toEqual(storeOf(world.items()));
      for (const { checker, store, ended } of watchers) {
        expect(checker.cutOff()(world.timelines)).toEqual([]);
        if (!ended) expect(store).toEqual(storeOf(world.items()));
        if (!ended) lasted++;
      }
    }),
    { seed: 1, numRuns: 400 },
  );
  expect(lasted).toBeGreaterThan(400);
});
