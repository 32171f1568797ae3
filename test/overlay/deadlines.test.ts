/** The rules that take minutes, and records that no sound hub writes. */
import { describe, expect, test } from "vitest";
import { parseRequest } from "../../src/kube/request/request.js";
import { KUBELET_SILENCE_MS, MAX_HANDOVER_MS, SETTLE_MS, verdictOn } from "../../src/overlay/handover.js";
import { KubeletReports } from "../../src/overlay/kubelet-reports.js";
import { Overlay } from "../../src/overlay/overlay.js";
import { OwnPodStates } from "../../src/overlay/own-pod-states.js";
import { ABSENCE_MS, PeerPodStates } from "../../src/overlay/peer-pod-states.js";
import { stateOf } from "../../src/overlay/pod-state.js";

const [OLD, NEW] = [["10.1.0.5"], ["10.1.0.9"]];
const NAMES = { namespace: "shop", name: "p", uid: "uid-of-p" };
const STAYED = { ...NAMES, addresses: OLD, former: OLD, ready: true, hostNetwork: false, claim: 2 };
const MOVED = { ...STAYED, addresses: NEW };
const itemOf = (object) => ({ ...NAMES, version: 7, raw: Buffer.from(JSON.stringify(object)) });

test.each([
  ["a new address, once every object has it", MOVED, {}, "caught-up"],
  ["a new address that some object lacks", MOVED, { isLacked: true }, "keep"],
  ["agreement that may be left from before the outage", STAYED, { agreedMs: SETTLE_MS - 1 }, "keep"],
  ["agreement that has lasted", STAYED, { agreedMs: SETTLE_MS }, "caught-up"],
  ["a silent kubelet", MOVED, { isLacked: true, podAgrees: false, silenceMs: KUBELET_SILENCE_MS }, "forget"],
  ["a slow controller", MOVED, { isLacked: true, silenceMs: KUBELET_SILENCE_MS }, "keep"],
  ["a controller that never agrees", MOVED, { isLacked: true, ageMs: MAX_HANDOVER_MS }, "forget"],
  ["a fact that was just handed over", { ...MOVED, until: 9 }, {}, "keep"],
  ["a fact that was handed over long ago", { ...MOVED, until: 9 }, { ageMs: MAX_HANDOVER_MS }, "forget"],
])("the verdict on %s", (_, fact, evidence, verdict) => {
  const usual = { isLacked: false, isNamed: true, podAgrees: true, agreedMs: 0, ageMs: 0, silenceMs: 0 };
  expect(verdictOn(fact, { ...usual, ...evidence })).toBe(verdict);
});

describe("this node's facts", () => {
  const status = { podIP: OLD[0], conditions: [{ type: "Ready", status: "True" }] };
  const item = itemOf({ spec: { nodeName: "here" }, status });
  const cached = stateOf(item, "json");
  const ownFacts = () => new OwnPodStates({ put: async () => true, delete: async () => {} });

  async function readAndLeaveAlone(facts) {
    const reports = new KubeletReports("here", { pod: async () => cached }, facts);
    const request = parseRequest("GET", "/api/v1/namespaces/shop/pods/p");
    reports.transformerFor(request, { identity: "node", client: "kubelet" }).apply(item, "json");
    await reports.heedSilence(performance.now() + 60_000);
    return facts.all[0];
  }

  test("a pod that kubelet reads and has nothing to say of is as it was read", async () => {
    const facts = ownFacts();
    expect(await facts.voidAll([cached])).toMatchObject([{ addresses: [], ready: false }]);
    expect(await readAndLeaveAlone(facts)).toMatchObject({ addresses: OLD, ready: true });
  });

  test("a kubelet that dies between its GET and its patch brings no old address back", async () => {
    const facts = ownFacts();
    await facts.learn({ ...cached, addresses: NEW }, cached, false);
    expect(await readAndLeaveAlone(facts)).toMatchObject({ addresses: NEW });
  });

  test("a fact that was handed over follows kubelet, as a restored cloud writes old versions again", async () => {
    const facts = ownFacts();
    const moved = { ...cached, addresses: NEW };
    await facts.learn(moved, cached, false);
    const survey = { lacked: new Set(), namedAt: new Map([[facts.all[0], 50]]), isCurrent: true };
    await facts.handOver(new Map([[moved.uid, moved]]), survey, performance.now());
    await facts.learn({ ...moved, ready: false }, moved, true);
    expect(facts.all).toMatchObject([{ addresses: NEW, ready: false, until: 50 }]);
  });
});

describe("a peer's facts", () => {
  function peerWith(record) {
    const pool = { present: true };
    const peers = { records: () => new Map([["peer", record]]), isPresent: () => pool.present, hasLeader: () => false };
    const facts = new PeerPodStates(peers, { save() {} });
    facts.update(false, 0);
    return { pool, facts };
  }

  test("stand while it is gone and nothing better can be had, and no longer", () => {
    const { pool, facts } = peerWith([MOVED]);
    pool.present = false;
    const day = 86_400_000;
    for (const now of [1, day]) facts.update(false, now);
    for (const now of [day, day + ABSENCE_MS - 1]) facts.update(true, now);
    expect(facts.byNode.get("peer")).toEqual([MOVED]);
    for (const now of [day + ABSENCE_MS, 2 * day]) facts.update(true, now);
    expect(facts.byNode.size).toBe(0);
  });

  test("count only where they are sound", () => {
    const unsound = [null, 7, { ...MOVED, addresses: ["web"] }, { ...MOVED, uid: "" }, { ...MOVED, ready: "yes" }];
    expect(peerWith([...unsound, STAYED]).facts.byNode.get("peer")).toEqual([STAYED]);
    expect(peerWith({ facts: [MOVED] }).facts.byNode.size).toBe(0);
  });

  test.each([
    ["peer", NEW],
    ["here", OLD],
    ["third", OLD],
    [undefined, OLD],
  ])("about an endpoint on node %s give %s", (nodeName, addresses) => {
    const slice = itemOf({ endpoints: [{ addresses: OLD, nodeName, targetRef: NAMES }] });
    const { item } = new Overlay("here", new Map([["peer", [MOVED]]])).lay(slice, "json", "slice");
    expect(JSON.parse(item.raw.toString()).endpoints[0].addresses).toEqual(addresses);
  });
});
