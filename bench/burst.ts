// A hundred pods start at once and compete with the hub for the CPU. Needs root. Usage: npm run bench -- burst
import { readdirSync } from "node:fs";
import { setPriority } from "node:os";
import { startControlPlane, startNode } from "../test/lab/index.js";
import { checkNodeRequirements } from "../test/lab/node/requirements.js";
import { KUBELET_ARGS, pidOfHub, startPods } from "./parts/full-node.js";
import { figure, printMachine, printTable, refuse } from "./parts/measure.js";

const PODS = 100;
const TIMED_OUT = /Couldn't get (secret|configMap) .*timed out waiting/g;
const SETUPS = [{ name: "kubelet direct", direct: true }, { name: "hub" }, { name: "hub at nice -10", nice: -10 }];

await checkNodeRequirements().catch((error) => refuse(error.message));
const rows: string[][] = [];
const cp = await startControlPlane();
try {
  await cp.admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url));
  for (const { name, direct, nice } of SETUPS) {
    console.error(`Starting ${PODS} pods: ${name}`);
    const node = await startNode(cp, { direct, kubeletArgs: KUBELET_ARGS });
    try {
      if (nice) for (const thread of readdirSync(`/proc/${pidOfHub(node)}/task`)) setPriority(Number(thread), nice);
      const started = performance.now();
      await startPods(cp, node, PODS);
      const seconds = (performance.now() - started) / 1000;
      rows.push([name, `${figure(seconds)} s`, String(node.kubelet.logs.match(TIMED_OUT)?.length ?? 0)]);
    } finally {
      await node.stop();
    }
  }
} finally {
  await cp.stop();
}

printMachine();
printTable(`${PODS} pods that start at once.`, ["Setup", "The last pod runs", "Reads that kubelet gave up"], rows);
