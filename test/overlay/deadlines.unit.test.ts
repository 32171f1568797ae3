/** The rules that take minutes, and records that no correct hub writes. */
import { describe, expect, test } from "vitest";
import { parseRequest } from "../../src/kube/request/request.js";
import { decideHandover, KUBELET_SILENCE_MS, MAX_HANDOVER_MS, SETTLE_MS } from "../../src/overlay/handover.js";
import { KubeletReports } from "../../src/overlay/kubelet-reports.js";
import { Overlay } from "../../src/overlay/overlay.js";
import { OwnPodStates } from "../../src/overlay/own-pod-states.js";
import { parsePod } from "../../src/overlay/parsed-pod.js";
import { ABSENCE_MS, PeerPodStates } from "../../src/overlay/peer-pod-states.js";

const [OLD, NEW] = [["10.1.0.5"], ["10.1.0.9"]];
const NAMES = { namespace: "shop", name: "p", uid: "uid-of-p" };
const STAYED = { ...NAMES, addresses: OLD, former: OLD, ready: true, hostNetwork: false, claim: 2 };
const MOVED = { ...STAYED, addresses: NEW };
const itemOf = (object) => ({ ...NAMES, version: 7, raw: Buffer.from(JSON.stringify(object)) });

test.each([
  ["a new address, once every object has it", MOVED, {}, "caught-up"],
  ["a new address that some object lacks", MOVED, { objectsDiffer: true }, "keep"],
  ["agreement that may be left from before the outage", STAYED, { agreedMs: SETTLE_MS - 1 }, "keep"],
  ["agreement that has lasted", STAYED, { agreedMs: SETTLE_MS }, "caught-up"],
  ["a silent kubelet", MOVED, { objectsDiffer: true, podAgrees: false, silenceMs: KUBELET_SILENCE_MS }, "forget"],
  ["a slow controller", MOVED, { objectsDiffer: true, silenceMs: KUBELET_SILENCE_MS }, "keep"],
  ["a controller that never agrees", MOVED, { objectsDiffer: true, ageMs: MAX_HANDOVER_MS }, "forget"],
  ["a state that was just handed over", { ...MOVED, until: 9 }, {}, "keep"],
  ["a state that was handed over long ago", { ...MOVED, until: 9 }, { ageMs: MAX_HANDOVER_MS }, "forget"],
])("the handover of %s", (_, state, inputs, verdict) => {
  const usual = { objectsDiffer: false, isReferenced: true, podAgrees: true, agreedMs: 0, ageMs: 0, silenceMs: 0 };
  expect(decideHandover(state, { ...usual, ...inputs })).toBe(verdict);
});

describe("this node's states", () => {
  const status = { podIP: OLD[0], conditions: [{ type: "Ready", status: "True" }] };
  const item = itemOf({ spec: { nodeName: "here" }, status });
  const cached = parsePod(item, "json");
  const ownStates = () => new OwnPodStates({ put: async () => true, delete: async () => {} });

  async function readAndLeaveAlone(states) {
    const reports = new KubeletReports("here", { pod: async () => cached }, states);
    const request = parseRequest("GET", "/api/v1/namespaces/shop/pods/p");
    reports.transformerFor(request, { identity: "node", client: "kubelet" }).apply(item, "json");
    await reports.confirmUnpatched(performance.now() + 60_000);
    return states.all[0];
  }

  test("a pod that kubelet reads and has nothing to say of is as it was read", async () => {
    const states = ownStates();
    expect(await states.invalidateAll([cached])).toMatchObject([{ addresses: [], ready: false }]);
    expect(await readAndLeaveAlone(states)).toMatchObject({ addresses: OLD, ready: true });
  });

  test("a kubelet that dies between its GET and its patch brings no old address back", async () => {
    const states = ownStates();
    await states.record({ ...cached, addresses: NEW }, cached, false);
    expect(await readAndLeaveAlone(states)).toMatchObject({ addresses: NEW });
  });

  test("a state that was handed over follows kubelet, as a restored cloud writes old versions again", async () => {
    const states = ownStates();
    const moved = { ...cached, addresses: NEW };
    await states.record(moved, cached, false);
    const comparison = { differing: new Set(), referencedVersion: new Map([[states.all[0], 50]]), isCurrent: true };
    await states.handOver(new Map([[moved.uid, moved]]), comparison, performance.now());
    await states.record({ ...moved, ready: false }, moved, true);
    expect(states.all).toMatchObject([{ addresses: NEW, ready: false, until: 50 }]);
  });
});

describe("a peer's states", () => {
  function peerWith(record) {
    const pool = { present: true };
    const peers = { records: () => new Map([["peer", record]]), isPresent: () => pool.present, hasLeader: () => false };
    const states = new PeerPodStates(peers, { save() {} });
    states.update(false, 0);
    return { pool, states };
  }

  test("stand while it is gone and nothing better can be had, and no longer", () => {
    const { pool, states } = peerWith([MOVED]);
    pool.present = false;
    const day = 86_400_000;
    for (const now of [1, day]) states.update(false, now);
    for (const now of [day, day + ABSENCE_MS - 1]) states.update(true, now);
    expect(states.byNode.get("peer")).toEqual([MOVED]);
    for (const now of [day + ABSENCE_MS, 2 * day]) states.update(true, now);
    expect(states.byNode.size).toBe(0);
  });

  test("count only where they are valid", () => {
    const invalid = [null, 7, { ...MOVED, addresses: ["web"] }, { ...MOVED, uid: "" }, { ...MOVED, ready: "yes" }];
    const traits = { labels: {}, ports: {}, hostname: "", subdomain: "", terminating: false, zone: "" };
    for (const bad of [{ labels: null }, { ports: { "http/TCP": "80" } }, { zone: 7 }])
      invalid.push({ ...MOVED, traits: { ...traits, ...bad } });
    expect(peerWith([{ ...MOVED, traits }]).states.byNode.size).toBe(1);
    expect(peerWith([...invalid, STAYED]).states.byNode.get("peer")).toEqual([STAYED]);
    expect(peerWith({ states: [MOVED] }).states.byNode.size).toBe(0);
  });

  test("from release 0.1.0, which names no phase and no labels, still reach its pod", () => {
    const pod = itemOf({ metadata: NAMES, spec: { nodeName: "peer" }, status: { phase: "Pending" } });
    const { status } = JSON.parse(new Overlay("here", peerWith([MOVED]).states.byNode).applyToPod(pod, "json").raw);
    expect(status).toMatchObject({ phase: "Running", podIP: NEW[0], conditions: [{ type: "Ready", status: "True" }] });
  });

  test.each([
    ["peer", NEW],
    ["here", OLD],
    ["third", OLD],
    [undefined, OLD],
  ])("about an endpoint on node %s give %s", (nodeName, addresses) => {
    const slice = itemOf({ endpoints: [{ addresses: OLD, nodeName, targetRef: NAMES }] });
    const { item } = new Overlay("here", new Map([["peer", [MOVED]]])).apply(slice, "json", "slice");
    expect(JSON.parse(item.raw.toString()).endpoints[0].addresses).toEqual(addresses);
  });
});
