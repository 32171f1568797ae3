// Memory, disk writes and link bytes of an idle node with a live kubelet, beside one with no hub. Needs root.
// Usage: npm run bench -- idle [minutes] [pods]. Under 10 minutes, it can miss what the hub writes lazily.
import { setTimeout as sleep } from "node:timers/promises";
import {
  type ControlPlane,
  configMap,
  KUBELET_HEADERS,
  type LabNode,
  secret,
  startControlPlane,
  startNode,
  waitUntilReported,
} from "../test/lab/index.js";
import { checkNodeRequirements } from "../test/lab/node/requirements.js";
import { bareNodeMb } from "./parts/bare-node.js";
import { KUBELET_ARGS, pidOfHub, startPods } from "./parts/full-node.js";
import { cpuMs, figure, printMachine, printTable, refuse, residentMb, verdict, writtenBytes } from "./parts/measure.js";

const TARGET = { memoryRatio: 1.8, diskMbAnHour: 2, linkRatio: 1.1 };
const HOUR_MS = 3_600_000;
/** Kubelet sends its last events and status reports within this time. */
const SETTLE_MS = 30_000;
/** Kubelet renews a pod's token after four fifths of an hour. */
const RENEWAL = { minutes: 48, samples: 20, gapMs: 1_000 };

/** What the hub writes when kubelet renews one pod's token for the API server, and no other at that time. */
async function bytesOfRenewal(cp: ControlPlane, { hub, nodeName }: LabNode, pid: number): Promise<number> {
  const [{ metadata }] = (await cp.admin.get(`/api/v1/pods?fieldSelector=spec.nodeName=${nodeName}&limit=1`)).items;
  const boundObjectRef = { apiVersion: "v1", kind: "Pod", name: metadata.name, uid: metadata.uid };
  const body = {
    apiVersion: "authentication.k8s.io/v1",
    kind: "TokenRequest",
    spec: { boundObjectRef },
  };
  const path = "/api/v1/namespaces/default/serviceaccounts/reader/token";
  const request = async (): Promise<void> => {
    const answer = await hub.request("POST", path, { headers: KUBELET_HEADERS, body });
    if (answer.status !== 201) throw new Error(`A token was refused: ${answer.text}`);
    await sleep(RENEWAL.gapMs);
  };
  await request();
  const before = writtenBytes(pid);
  for (let sample = 0; sample < RENEWAL.samples; sample++) await request();
  return (writtenBytes(pid) - before) / RENEWAL.samples;
}

const [minutes = 10, pods = 100] = process.argv.slice(2).map(Number);
if (![minutes, pods].every((value) => Number.isInteger(value) && value > 0) || pods > 110)
  refuse("Give the minutes, and then up to 110 pods, as whole numbers, such as 10 100.");
await checkNodeRequirements().catch((error) => refuse(error.message));

const cp = await startControlPlane();
const nodes: LabNode[] = [];
try {
  await cp.admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url));
  for (const direct of [false, true]) {
    const node = await startNode(cp, { direct, kubeletArgs: KUBELET_ARGS });
    nodes.push(node);
    console.error(`Starting ${pods} pods ${direct ? "with no hub" : "behind the hub"}`);
    await startPods(cp, node, pods);
    await waitUntilReported(cp, node);
  }
  // The server sends a watch bookmarks only once its resource has moved on, and both nodes must get them alike.
  for (const make of [configMap, secret]) await cp.admin.create(make("last"));
  const [withHub, direct] = nodes;
  const pid = pidOfHub(withHub);
  await sleep(SETTLE_MS);

  console.error(`Idling for ${minutes} min`);
  const read = () => [writtenBytes(pid), withHub.link.bytes, direct.link.bytes, cpuMs(pid)];
  const before = read();
  let memory = 0;
  for (let second = 0; second < minutes * 60; second++) {
    await sleep(1000);
    memory = Math.max(memory, residentMb(pid));
  }
  const [written, hubLink, directLink, cpu] = read().map((now, index) => ((now - before[index]) * 60) / minutes);
  const bare = await bareNodeMb();
  // A longer sample already includes the renewals.
  const renewals =
    minutes < RENEWAL.minutes ? ((await bytesOfRenewal(cp, withHub, pid)) * pods * 60) / RENEWAL.minutes : 0;
  const disk = (written + renewals) / 1e6;

  const against = (value: number, max: number, unit: string) => [
    `${figure(value)} ${unit}`,
    `${max} ${unit}, ${verdict(value <= max)}`,
  ];
  const megabytes = (bytes: number) => `${figure(bytes / 1e6)} MB`;
  printMachine();
  printTable(
    `An idle node with ${pods} pods, sampled for ${minutes} min and scaled to an hour.`,
    ["Measure", "Hub", "Beside it", "Result", "Target"],
    [
      [
        "Resident memory, highest",
        `${figure(memory)} MB`,
        `Bare \`node\`: ${figure(bare)} MB`,
        ...against(memory / bare, TARGET.memoryRatio, "×"),
      ],
      [
        "Disk writes an hour",
        megabytes(written) + (renewals ? ` + ${megabytes(renewals)} for tokens` : ""),
        "",
        ...against(disk, TARGET.diskMbAnHour, "MB"),
      ],
      [
        "Link traffic an hour",
        megabytes(hubLink),
        `Kubelet direct: ${megabytes(directLink)}`,
        ...against(hubLink / directLink, TARGET.linkRatio, "×"),
      ],
      ["CPU time an hour", `${figure(cpu / 1000)} s`, "", `${figure((cpu / HOUR_MS) * 100)}% of a core`, ""],
    ],
  );
} finally {
  for (const node of nodes) await node.stop();
  await cp.stop();
}
