import { randomBytes } from "node:crypto";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Emitter } from "../../src/base/async/emitter.js";
import { Etcd, keysUnder, singleKey } from "../../src/coordinator/etcd/client.js";
import { Keys } from "../../src/coordinator/etcd/keys.js";
import { campaign } from "../../src/coordinator/membership/election.js";
import { Roster } from "../../src/coordinator/membership/roster.js";
import { DamagedReplicaError, ReplicaKeys } from "../../src/coordinator/replica/replica.js";
import { ReplicaReader } from "../../src/coordinator/replica/replica-reader.js";
import { ReplicaWriter, Uploads } from "../../src/coordinator/replica/replica-writer.js";
import { startEtcd, startLink, until } from "../lab/index.js";

let server: Awaited<ReturnType<typeof startEtcd>>;
let etcd: Etcd;
const life = new AbortController();
const running = [];
const uploads = new Uploads();
const readReplica = (from: Etcd, keys: ReplicaKeys) => new ReplicaReader().readReplica(from, keys);

beforeAll(async () => {
  server = await startEtcd();
  etcd = await Etcd.connect(new URL(server.url), { ca: "", cert: "", key: "" });
});
afterAll(async () => {
  life.abort();
  await Promise.allSettled(running);
  etcd?.close();
  await server?.kill();
});

/** Wins an election for real. With `isDeaf` it then hears nothing more from etcd, as a frozen hub would. */
async function elected(pool: string, node: string, isDeaf = false) {
  const roster = new Roster(new Keys("/test", pool));
  const state = keysUnder(roster.keys.state);
  const { entries, revision } = await etcd.read(state);
  roster.replace(entries, revision);
  let term: Parameters<Parameters<typeof campaign>[3]>[0];
  const ownLink = { link: { state: "online", since: new Date() } as const, linkChanged: new Emitter<[never]>() };
  const lead = async (won, signal) => {
    term = won;
    await new Emitter().next(signal);
  };
  running.push(
    etcd.watch(state, revision, (changes) => (isDeaf && term) || roster.apply(changes), life.signal),
    campaign({ etcd, roster, lease: await etcd.grant(600) }, { node, relayAddress: "" }, ownLink, lead, life.signal),
  );
  return { term: await until(() => term), keys: new ReplicaKeys(roster.keys, "things") };
}

async function connectOverNetwork() {
  const network = await startLink(server.port);
  const client = await Etcd.connect(new URL(`http://127.0.0.1:${network.port}`), { ca: "", cert: "", key: "" });
  onTestFinished(() => {
    client.close();
    return network.stop();
  });
  return { network, client };
}

const item = (name, version, bytes = 10) => ({
  namespace: "default",
  name,
  uid: name,
  version,
  raw: Buffer.alloc(bytes, `${version}`),
  bare: true,
});
const position = (checkpoint) => ({
  checkpoint,
  listEnvelope: { apiVersion: "v1", kind: "ThingList" },
  confirmedAt: 1,
});
const start = (term, keys, items) =>
  ReplicaWriter.create(
    { term, keys, uploads },
    { cluster: "c", restoreEpoch: "", representation: "json", ...position(1) },
    items,
  );
const change = (writer, version, bytes = 10) =>
  writer.append([{ type: "MODIFIED", item: item("a", version, bytes) }], position(version));

test("a leader that does not know of its successor cannot write", async () => {
  const old = await elected("fenced", "old", true);
  const stale = await start(old.term, old.keys, [item("a", 1)]);
  await etcd.revoke(old.term.lease);
  const { term, keys } = await elected("fenced", "new");
  const found = await readReplica(etcd, keys);
  await change(await ReplicaWriter.adopt({ term, keys, uploads }, found.head, found.contents), 3);
  const before = await etcd.read(keysUnder("/test/"));
  await expect(change(stale, 2)).rejects.toThrow("another hub has taken the lead");
  expect(await etcd.read(keysUnder("/test/"))).toEqual(before);
});

test("the log is trimmed under churn, and still holds every event after its start version", async () => {
  const { term, keys } = await elected("churn", "one");
  const writer = await start(term, keys, [item("a", 1), item("b", 1)]);
  for (let version = 2; version <= 60; version++) await change(writer, version, 100_000);
  const { head, contents } = await readReplica(etcd, keys);
  expect([...contents.items.values()]).toEqual([item("a", 60, 100_000), item("b", 1)]);
  expect((await etcd.read(keysUnder(keys.data))).entries.length).toBeLessThan(25);
  expect(head.logStartVersion).toBeLessThan(50);
  const versions = [];
  for await (const batches of new ReplicaReader().readLog(etcd, keys, head, head.logStartVersion))
    versions.push(...batches.flatMap(({ changes }) => changes.map((each) => each.item.version)));
  expect(versions).toEqual(
    Array.from({ length: 60 - head.logStartVersion }, (_, index) => head.logStartVersion + 1 + index),
  );
});

test("a replica that lacks any one of its keys is not read", async () => {
  const { term, keys } = await elected("holes", "one");
  const writer = await start(term, keys, [item("a", 1), item("b", 1)]);
  await change(writer, 2);
  await writer.jump([item("a", 3)], position(4));
  await change(writer, 5);
  const { entries } = await etcd.read(keysUnder(keys.data));
  expect(entries).toHaveLength(4);
  for (const { key, value } of entries) {
    await etcd.write([], [{ remove: singleKey(key) }]);
    await expect(readReplica(etcd, keys)).rejects.toThrow(DamagedReplicaError);
    await etcd.write([], [{ put: key, value }]);
  }
  const { head, contents } = await readReplica(etcd, keys);
  expect([head.logStartVersion, ...contents.items.values()]).toEqual([4, item("a", 5)]);
});

test("a slow read of a replica survives the compaction of etcd's history, and a new base", async () => {
  const { term, keys } = await elected("moving", "one");
  const writer = await start(term, keys, [item("a", 1), { ...item("b", 1), raw: randomBytes(200_000) }]);
  const { network, client } = await connectOverNetwork();
  network.slow({ bytesPerSecond: 200_000 });
  const reading = readReplica(client, keys);
  await until(() => network.bytesDown > 40_000);
  await change(writer, 2, 2_000_000);
  await server.compact();
  expect([...(await reading).contents.items.keys()]).toEqual([...writer.contents.items.keys()]);
});

test("a write whose answer is lost fails, and is not sent again", async () => {
  const { network, client } = await connectOverNetwork();
  const { revision } = await client.read(singleKey("/once"));
  await network.stallOneWay("down", "existing");
  const writing = client.write([], [{ put: "/once", value: Buffer.from("x") }]).catch((error) => error);
  await until(async () => (await etcd.read(singleKey("/once"))).entries.length === 1);
  void network.cut();
  await network.restore();
  expect(await writing).toBeInstanceOf(Error);
  expect((await etcd.read(singleKey("/once"))).revision).toBe(revision + 1);
});
