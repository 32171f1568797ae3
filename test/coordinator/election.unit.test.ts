import { expect, onTestFinished, test } from "vitest";
import { Emitter } from "../../src/base/async/emitter.js";
import type { Condition, Etcd, Write } from "../../src/coordinator/etcd/client.js";
import { Keys } from "../../src/coordinator/etcd/keys.js";
import { campaign, keepLeaseAlive, LEASE } from "../../src/coordinator/membership/election.js";
import { Roster } from "../../src/coordinator/membership/roster.js";
import { ManualClock } from "../base/manual-clock.js";

function signalForTest() {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  return stop;
}

/** A campaign against an etcd whose transactions all fail until `accepts` is set. */
function startCampaign(state: "online" | "offline") {
  const clock = new ManualClock();
  const roster = new Roster(new Keys("/test", "pool"));
  const seen = { accepts: false, attempts: [] as number[], terms: [] as AbortSignal[] };
  async function write(_conditions: Condition[], writes: Write[]) {
    seen.attempts.push(clock.now());
    if (!seen.accepts) return undefined;
    const revision = roster.revision + 1;
    roster.apply(
      writes.map((each) =>
        "put" in each
          ? { key: each.put, value: each.value, revision, lease: each.lease }
          : { key: each.remove[0], value: undefined, revision, lease: "" },
      ),
    );
    return revision;
  }
  const ownLink = { link: { state } as never, linkChanged: new Emitter<[never]>() };
  const lead = (_term, signal) => {
    seen.terms.push(signal);
    return new Emitter().next(signal);
  };
  const session = { etcd: { write } as Etcd, lease: "7", roster };
  void campaign(session, { node: "edge", relayAddress: "" }, ownLink, lead, signalForTest().signal, clock);
  const setLink = (next: typeof state) => {
    ownLink.link = { state: next } as never;
    ownLink.linkChanged.emit(ownLink.link);
    return clock.advance(0);
  };
  return { clock, roster, seen, setLink };
}

test("a hub that loses an election, and sees no winner, tries again every 100 ms", async () => {
  const { clock, seen } = startCampaign("online");
  await clock.advance(250);
  expect(seen.attempts).toEqual([0, 100, 200]);
  expect(seen.terms).toEqual([]);
});

test("a hub leads only while its own link is up, and resigns with no delay", async () => {
  const { clock, roster, seen, setLink } = startCampaign("offline");
  seen.accepts = true;
  await clock.advance(60_000);
  expect(seen.attempts).toEqual([]);
  await setLink("online");
  expect([roster.leader?.node, seen.terms[0].aborted]).toEqual(["edge", false]);
  await setLink("offline");
  expect([roster.leader, seen.terms[0].aborted]).toEqual([undefined, true]);
});

test("a lease is renewed every 2 s, also while earlier renewals have no response, up to a limit", async () => {
  const clock = new ManualClock();
  const sentAt = [];
  const renew = () => new Promise<void>(() => sentAt.push(clock.now()));
  const outcome = keepLeaseAlive(renew, signalForTest().signal, clock).catch((error) => error.message);
  await clock.advance(LEASE.seconds * 1000);
  expect(sentAt).toEqual([2_000, 4_000, 6_000, 8_000]);
  await clock.advance(LEASE.maxUnanswered * LEASE.renewMs);
  expect([await outcome, sentAt.length]).toEqual([expect.stringContaining("no answer"), LEASE.maxUnanswered]);
});

test("renewals that are answered go on until the hub stops", async () => {
  const [clock, stop] = [new ManualClock(), signalForTest()];
  let renewals = 0;
  const running = keepLeaseAlive(async () => void renewals++, stop.signal, clock);
  await clock.advance(100 * LEASE.renewMs);
  stop.abort();
  await running;
  await clock.advance(LEASE.renewMs);
  expect(renewals).toBe(100);
});

test("a renewal that fails ends the session at once", async () => {
  const clock = new ManualClock();
  const renew = () => Promise.reject(new Error("expired"));
  const outcome = keepLeaseAlive(renew, signalForTest().signal, clock).catch((error) => error.message);
  await clock.advance(LEASE.renewMs);
  expect(await outcome).toBe("expired");
});
