/** Runs the hubs' rule for moves against an etcd that may hand out any notice that was ever written. */
import { expect, test } from "vitest";
import { noticeOf, reconcile, type Situation } from "../../src/site-leases/homes/claims.js";
import { covers } from "../../src/site-leases/homes/leases.js";
import { checkedNotice, type Notice } from "../../src/site-leases/homes/notice.js";
import { emptyState } from "../../src/site-leases/homes/state.js";
import { Random } from "../model/random.js";

const LEASE = "shop/till";
const DURATION = 10;
const SETTINGS = [[], [LEASE], ["shop/*"], [LEASE, "shop/*"], ["shop/other"]];
const NODES = ["a", "b", "c"];

class SimulatedHub {
  state = emptyState();
  saved = emptyState();
  patterns: string[] = [];
  generation = "first";
  notices = new Map<string, Notice>();
  readonly published: Notice[] = [];

  constructor(readonly node: string) {}

  decide(ms: number): Situation {
    const situation = {
      at: { boot: "boot", ms },
      node: this.node,
      patterns: this.patterns,
      home: this.generation,
      pool: { name: "shop", home: this.generation },
      previousEnded: true,
      peers: new Set(NODES.filter((node) => node !== this.node)),
      unable: new Set<string>(),
      notices: this.notices,
      isDrained: () => true,
      longestMs: () => DURATION,
    };
    reconcile(this.state, situation);
    return situation;
  }

  saveAndPublish(ms: number): void {
    this.decide(ms);
    this.saved = structuredClone(this.state);
    this.published.push(structuredClone(noticeOf(this.saved, this.state, this.decide(ms), true)));
  }

  /** Where a request for the Lease would go. */
  homeAt(ms: number): string | undefined {
    this.decide(ms);
    const held = [this.state, this.saved].flatMap(({ claims, ending, promises }) => [claims, ending, promises].flat());
    if (![...this.patterns, ...held.map(({ pattern }) => pattern)].some((each) => covers(each, LEASE))) return "cloud";
    return this.state.claims.find(
      ({ id, pattern, openedAt }) =>
        covers(pattern, LEASE) && ms - openedAt?.ms >= DURATION && this.saved.claims.some((claim) => claim.id === id),
    )?.home;
  }
}

function exchange(hubs: SimulatedHub[], ms: number): void {
  for (const hub of hubs) hub.saveAndPublish(ms);
  for (const hub of hubs)
    for (const peer of hubs) if (peer !== hub) hub.notices.set(peer.node, peer.published.at(-1) as Notice);
}

test.each([1, 2, 3])("with stale notices and crashes, two homes are never used within a duration (seed %i)", (seed) => {
  const random = new Random(seed);
  const hubs = NODES.map((node) => new SimulatedHub(node));
  const target = { patterns: SETTINGS[0], generation: "first" };
  const lastUse = new Map<string, number>();
  let [moves, lastHome] = [0, "cloud"];
  for (let ms = 0; ms < 3_000; ms++) {
    const [hub, peer] = [random.pick(hubs), random.pick(hubs)];
    if (random.oneIn(120)) target.patterns = random.pick(SETTINGS);
    if (random.oneIn(400)) target.generation = `at ${ms}`;
    if (random.oneIn(5)) Object.assign(hub, target);
    if (random.oneIn(20)) hub.state = structuredClone(hub.saved);
    if (random.oneIn(2)) hub.saveAndPublish(ms);
    const notice = random.oneIn(4) && peer.published.length > 0 ? random.pick(peer.published.slice(-60)) : undefined;
    if (peer !== hub && peer.published.length > 0) hub.notices.set(peer.node, notice ?? peer.published.at(-1));
    for (const home of hubs.flatMap((each) => each.homeAt(ms) ?? [])) {
      for (const [other, usedAt] of lastUse)
        if (other !== home && ms - usedAt < DURATION) expect.fail(`${other} at ${usedAt}, and ${home} at ${ms}`);
      lastUse.set(home, ms);
      [moves, lastHome] = [moves + Number(home !== lastHome), home];
    }
  }
  expect(moves).toBeGreaterThan(5);

  for (const hub of hubs) Object.assign(hub, target, { patterns: [] });
  for (let ms = 3_000; ms < 3_000 + 2 * DURATION; ms++) exchange(hubs, ms);
  expect(hubs.map(({ state }) => state)).toEqual(NODES.map(emptyState));
});

test("a setting that is widened or narrowed goes on serving its Lease", () => {
  const hubs = NODES.map((node) => new SimulatedHub(node));
  let ms = 0;
  for (const [index, patterns] of [[LEASE], ["shop/*"], [LEASE]].entries()) {
    for (const hub of hubs) hub.patterns = patterns;
    for (const end = ms + 2 * DURATION; ms < end; ms++) {
      exchange(hubs, ms);
      if (index > 0) expect(hubs.map((hub) => hub.homeAt(ms))).toEqual(["first", "first", "first"]);
    }
  }
});

test("a narrower setting takes over the promises of the wider one, also with a member dead", () => {
  const hubs = NODES.map((node) => Object.assign(new SimulatedHub(node), { patterns: ["shop/*"] }));
  for (let ms = 0; ms < 20; ms++) exchange(hubs, ms);
  hubs[0].patterns = [LEASE];
  hubs[0].saveAndPublish(20);
  expect(hubs[0].homeAt(20)).toBe("first");
});

test("a claim whose promise was taken back is made anew", () => {
  const hubs = NODES.map((node) => Object.assign(new SimulatedHub(node), { patterns: [LEASE] }));
  for (let ms = 0; ms < 20; ms++) exchange(hubs, ms);
  const [{ id }] = hubs[0].state.claims;
  hubs[0].notices.set("b", { ...hubs[1].published.at(-1), withdrawn: [id] });
  expect(hubs[0].homeAt(20)).toBeUndefined();
  expect(hubs[0].state.claims.map((claim) => claim.id === id)).toEqual([false]);
});

test("a peer's malformed claims are ignored, and so is one on kubelet's Leases", () => {
  const patterns = ["kube-node-lease/*", "*", "a/b/c", 7, LEASE];
  const claims = [null, { pattern: LEASE }, ...patterns.map((pattern) => ({ id: "1", pattern }))];
  expect(checkedNotice({ claims, ended: "x" } as never)).toMatchObject({ claims: [{ pattern: LEASE }], ended: [] });
  expect(checkedNotice(null).claims).toEqual([]);
});
