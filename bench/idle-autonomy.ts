// What autonomy asks of the cloud while nothing happens, on real nodes. Needs root.
// Usage: npm run bench -- idle-autonomy [duration, 1h by default]
import { setTimeout as sleep } from "node:timers/promises";
import { parseDuration } from "../src/base/config/duration.js";
import { annotate, conditionOf, isHubsOwn, requestsOf, SWITCH, untilCondition } from "../test/autonomy/fixtures.js";
import {
  type ControlPlane,
  deployReaders,
  type Json,
  type LabNode,
  startControlPlane,
  startNode,
  until,
  waitUntilReported,
} from "../test/lab/index.js";
import { checkNodeRequirements } from "../test/lab/node/requirements.js";
import { refuse } from "./parts/measure.js";

const PODS = 3;
/** Kubelet's own requests follow jittered timers, so two nodes may differ by this much, and by one more. */
const JITTER = 0.25;

function kindOf(request: Json): string {
  const { verb, objectRef, requestURI } = request;
  const what = objectRef
    ? [objectRef.resource, objectRef.subresource].filter(Boolean).join("/")
    : requestURI.split("?")[0];
  return `${isHubsOwn(request) ? "hub" : "kubelet"}: ${verb} ${what}`;
}

async function ownCalls({ hub }: LabNode): Promise<number> {
  const patches = await hub.metric("edgehub_autonomy_condition_writes_total", { by: "hub" });
  return patches + (await hub.metric("edgehub_autonomy_fetches_total"));
}

async function measure(cp: ControlPlane, [plain, autonomous]: LabNode[], ms: number): Promise<boolean> {
  const nodes = [plain, autonomous];
  const condition = await conditionOf(cp, autonomous.nodeName);
  const callsBefore = await ownCalls(autonomous);
  const earlier = nodes.map(({ nodeName }) => requestsOf(cp, nodeName).length);
  console.log(`Idle until ${new Date(Date.now() + ms).toISOString()}`);
  await sleep(ms);

  const kinds = nodes.map(({ nodeName }, index) => requestsOf(cp, nodeName).slice(earlier[index]).map(kindOf));
  const added: string[] = [];
  console.log(`\nRequests in the audit log over ${ms / 60_000} idle minutes, ${PODS} pods a node\n`);
  console.log("| Request | Not annotated | Autonomous |\n| --- | --- | --- |");
  for (const kind of [...new Set(kinds.flat())].sort()) {
    const [off, on] = kinds.map((list) => list.filter((each) => each === kind).length);
    console.log(`| ${kind} | ${off} | ${on} |`);
    // Watches are renewed at random times, and the count of open ones is compared instead.
    if (!kind.includes(": watch ") && on > off * (1 + JITTER) + 1) added.push(kind);
  }
  console.log(`| all | ${kinds[0].length} | ${kinds[1].length} |`);
  const [watchesOff, watchesOn] = await Promise.all(nodes.map(({ hub }) => hub.metric("edgehub_mirrors")));
  console.log(`| watches open at the end | ${watchesOff} | ${watchesOn} |\n`);

  const calls = (await ownCalls(autonomous)) - callsBefore;
  const nodeCalls = kinds.flat().filter((kind) => /^hub: (?!watch)\w+ (nodes|pods)/.test(kind)).length;
  const { status, lastTransitionTime } = await conditionOf(cp, autonomous.nodeName);
  const held = status === "True" && lastTransitionTime === condition.lastTransitionTime;
  console.log(
    `Fetches and patches by autonomy: ${calls}. The hubs' own calls on Nodes and pods, watches aside: ${nodeCalls}.`,
  );
  console.log(`More frequent with autonomy: ${added.join(", ") || "nothing"}. The condition stayed True: ${held}.`);
  return calls === 0 && nodeCalls === 0 && added.length === 0 && watchesOn <= watchesOff && held;
}

const ms = parseDuration(process.argv[2] ?? "1h") ?? 0;
if (ms <= 0) refuse("Give the time as a duration, such as 2m or 1h.");
await checkNodeRequirements().catch((error) => refuse(error.message));

const cp = await startControlPlane({ audit: true });
const nodes: LabNode[] = [];
try {
  for (const status of ["False", "True"]) {
    const node = await startNode(cp);
    nodes.push(node);
    if (status === "True") await annotate(cp, node.nodeName, { [SWITCH]: "true" });
    await deployReaders(cp, node, PODS);
    await waitUntilReported(cp, node);
    await untilCondition(cp, node.nodeName, status);
  }
  const isSetUp = ({ nodeName }: LabNode) =>
    requestsOf(cp, nodeName)
      .slice(-2)
      .every(({ objectRef }) => objectRef?.resource === "leases");
  await until(() => nodes.every(isSetUp), "both nodes to send nothing but heartbeats", 180_000);
  const met = await measure(cp, nodes, ms);
  console.log(`Target, no request on autonomy's account: ${met ? "met" : "MISSED"}`);
  process.exitCode = met ? 0 : 1;
} finally {
  for (const node of nodes) await node.stop();
  await cp.stop();
}
