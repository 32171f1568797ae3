import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { KnownPeers, MAX_PEERS, type SavedPeers } from "../../src/dead-peers/known-peers.js";
import {
  MAX_RETURNING_ROUNDS,
  MEMBER_ROUNDS,
  PeerState,
  SETTLE_ROUNDS,
  SILENT_ROUNDS,
} from "../../src/dead-peers/peer-state.js";
import { type Finding, Prober, tryConnection } from "../../src/dead-peers/probe.js";

const [IN_ETCD, NOT_IN_ETCD] = [true, false];

function verdictAfter(state: PeerState, rounds: number, finding: Finding, isMember: boolean): string {
  for (let round = 0; round < rounds; round++) state.note(finding, isMember);
  return state.verdict;
}

describe("a peer", () => {
  test("is dead after lasting silence, without waiting for its key in etcd to expire", () => {
    const state = new PeerState();
    for (let blip = 0; blip < 3; blip++) {
      verdictAfter(state, 1, "machine", IN_ETCD);
      expect(verdictAfter(state, SILENT_ROUNDS - 1, "silence", IN_ETCD)).toBe("alive");
    }
    expect(verdictAfter(state, 1, "silence", IN_ETCD)).toBe("dead");
  });

  test("is not dead because its hub or etcd is gone, or because this machine cannot send", () => {
    for (const finding of ["machine", "pod", "unknown"] as const)
      expect(verdictAfter(new PeerState(), 100, finding, NOT_IN_ETCD)).toBe("alive");
  });

  test("that has never answered is dead only once it is not in etcd either", () => {
    const state = new PeerState();
    expect(verdictAfter(state, 10, "silence", IN_ETCD)).toBe("alive");
    expect(verdictAfter(state, 1, "silence", NOT_IN_ETCD)).toBe("dead");
  });

  test.each(["alive", "dead"] as const)("that was %s, and stays in etcd while silent, outlives etcd", (verdict) => {
    const state = new PeerState(verdict);
    expect(verdictAfter(state, MEMBER_ROUNDS, "silence", IN_ETCD)).toBe("unprobed");
    expect(verdictAfter(state, 100, "silence", NOT_IN_ETCD)).toBe("unprobed");
    expect(verdictAfter(state, 1, "machine", NOT_IN_ETCD)).toBe("alive");
  });

  test.each([
    ["its hub has told etcd of its pods", SETTLE_ROUNDS, IN_ETCD],
    ["its pods have had time to start", MAX_RETURNING_ROUNDS, NOT_IN_ETCD],
  ])("returns once %s", (_, rounds, isMember) => {
    const state = new PeerState("dead");
    expect(verdictAfter(state, rounds - 1, "machine", isMember)).toBe("returning");
    expect(verdictAfter(state, SILENT_ROUNDS, "silence", NOT_IN_ETCD)).toBe("dead");
    expect(verdictAfter(state, rounds - 1, "machine", isMember)).toBe("returning");
    expect(verdictAfter(state, 1, "machine", isMember)).toBe("alive");
  });

  test("returns at once if a pod answers at its listed address", () => {
    expect(verdictAfter(new PeerState("dead"), 1, "pod", NOT_IN_ETCD)).toBe("alive");
  });
});

describe("a round of probes", () => {
  const pods = [1, 2, 3, 4, 5, 6].map((number) => ({ host: `pod-${number}`, port: 80 }));
  function proberOf(outcomes: Record<string, Awaited<ReturnType<typeof tryConnection>>>) {
    const tried: string[] = [];
    const targets = { address: "peer", ports: () => [1, 2], endpoints: async () => pods };
    const prober = new Prober(targets, async ({ host, port }) => {
      tried.push(`${host}:${port}`);
      return outcomes[`${host}:${port}`] ?? "silence";
    });
    return { prober, tried };
  }

  test("finds the port that a firewall allows, and then tries no other", async () => {
    const { prober, tried } = proberOf({ "peer:2": "refused" });
    expect(await prober.round(false)).toBe("machine");
    tried.length = 0;
    expect(await prober.round(false)).toBe("machine");
    expect(tried).toEqual(["peer:2"]);
  });

  test("tries every pod in turn, and takes no refusal for a pod's answer", async () => {
    const { prober } = proberOf({ "pod-1:80": "refused", "pod-6:80": "accepted" });
    expect([await prober.round(false), await prober.round(false)]).toEqual(["silence", "pod"]);
  });

  test("is not silence if one probe could not be sent", async () => {
    expect(await proberOf({ "peer:2": "unknown" }).prober.round(false)).toBe("unknown");
  });

  test("gets the answer that came while this process was stalled", async () => {
    const server = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
    onTestFinished(() => void server.close());
    await once(server, "listening");
    const target = { host: "127.0.0.1", port: (server.address() as AddressInfo).port };
    const stalled = async () => {
      const outcome = tryConnection(target, 10);
      await new Promise((resolve) => process.nextTick(resolve));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
      return outcome;
    };
    expect(await stalled()).toBe("accepted");
    await once(server.close(), "close");
    expect(await stalled()).toBe("refused");
  });
});

describe("the known peers", () => {
  const inventory = (address: unknown) => ({ node: { addresses: [{ type: "InternalIP", address }] }, pods: null });
  const own = { name: "shop", members: undefined };
  const listed = ({ all }: KnownPeers) => all.map(({ node, address, verdict }) => `${node} ${address} ${verdict}`);
  function disk() {
    let text: string | undefined;
    return {
      read: async () => text && JSON.parse(text),
      save(value: SavedPeers) {
        text = JSON.stringify(value);
      },
    };
  }

  test("outlast a reboot and an emptied etcd, but not a move to another pool", async () => {
    const persisted = disk();
    const first = new KnownPeers("a", persisted);
    first.update(own, new Map(Object.entries({ b: inventory("10.0.0.2"), c: inventory("10.0.0.3") })), true);
    first.setVerdict(first.all[0], "dead");

    const second = new KnownPeers("a", persisted);
    await second.load();
    second.update(own, new Map([["c", { node: null, pods: null }]]), false);
    expect(listed(second)).toEqual(["b 10.0.0.2 dead", "c 10.0.0.3 alive"]);
    second.update(own, new Map([["b", inventory("10.0.0.9")]]), true);
    expect(listed(second)).toEqual(["b 10.0.0.9 alive"]);
    second.update({ ...own, name: "other" }, new Map(), false);
    expect(listed(second)).toEqual([]);
  });

  test("are only other nodes with an IP address, up to a limit", () => {
    const peers = new KnownPeers("a", disk());
    const bad = [inventory("example.com"), inventory("0.0.0.0"), inventory(7), null, { node: { addresses: 1 } }];
    peers.update(own, new Map(bad.map((record, index) => [`bad-${index}`, record])), true);
    expect(listed(peers)).toEqual([]);
    const members = Array.from({ length: 200 }, (_, index) => ({ node: `b${index}`, address: `10.0.0.${index}` }));
    peers.update({ name: "shop", members: [{ node: "a", address: "10.0.1.1" }, ...members] }, new Map(), true);
    expect(peers.all.filter(({ node }) => node !== "a")).toHaveLength(MAX_PEERS);
  });
});
