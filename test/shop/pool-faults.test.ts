/** What keeps a managed pool from forming, as real kubelets report it. */
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import {
  type ControlPlane,
  deployReaders,
  EDGEHUB,
  ETCD_IMAGE,
  etcdArchive,
  type Json,
  type LabNode,
  type NodeService,
  SiteNetwork,
  scratchDir,
  startControlPlane,
  startNode,
  startRegistry,
  waitUntilRunning,
} from "../lab/index.js";
import { labelPool, startPoolController } from "../lab/managed-pool.js";
import { soon } from "./checks.js";

const DROP_SITE_TRAFFIC = ["INPUT", "-i", "eth1", "-j", "DROP"];

let cp: ControlPlane;
const nodes: LabNode[] = [];
let squatter: NodeService;
const cleanups: (() => unknown)[] = [];

const problemsOf = async ({ hub }: LabNode): Promise<Json[]> => (await hub.status()).problems;

/** Every hub names it, and `edgehub status` prints its hint. */
async function expectNamed(code: string, message: RegExp): Promise<void> {
  const problem = expect.objectContaining({ code, message: expect.stringMatching(message) });
  for (const node of nodes) await soon(() => problemsOf(node)).toContainEqual(problem);
  const [node] = nodes;
  const { cure } = (await problemsOf(node)).find((each) => each.code === code);
  const { stdout } = await node.run(process.execPath, [EDGEHUB, "status", `--serve-port=${node.hub.ports.serve}`]);
  expect(stdout.replace(/\s+/g, " ")).toContain(cure);
}

beforeAll(async () => {
  cp = await startControlPlane({ controllerManager: true });
  cleanups.push(() => cp.stop());
  const controller = await startPoolController(cp, ["--pool-wait-timeout=20s"], ETCD_IMAGE);
  const [registry, siteNetwork] = [await startRegistry(), await SiteNetwork.create()];
  cleanups.push(() => Promise.all([controller.kill(), registry.stop(), siteNetwork.remove()]));
  for (const nodeName of ["no-image", "port-taken", "healthy"]) {
    const node = await startNode(cp, { nodeName, siteNetwork });
    cleanups.push(() => node.stop());
    nodes.push(node);
    await registry.serve(node);
    if (nodeName !== "no-image") await node.importImage(await etcdArchive());
    expect((await node.run("iptables", ["-I", ...DROP_SITE_TRAFFIC])).code).toBe(0);
  }
  squatter = nodes[1].addService("busybox", ["httpd", "-f", "-p", "10280", "-h", scratchDir("empty")]);
  await labelPool(cp, "faulty", ...nodes.map(({ nodeName }) => nodeName));
});
afterEach(async ({ task }) => {
  if (task.result?.state === "fail") console.log(JSON.stringify(await Promise.all(nodes.map(problemsOf)), null, 2));
});
afterAll(async () => {
  for (const cleanup of cleanups.reverse()) await cleanup();
});

test("a missing image and a taken port are named, and each hub works alone", async () => {
  await expectNamed("pool-etcd-image", /no-image cannot pull/);
  await expectNamed("pool-etcd-port-taken", /port-taken .*10280/);
  for (const node of nodes) await waitUntilRunning(node, await deployReaders(cp, node, 1));
});

test("with those fixed, nodes that cannot reach each other are named", async () => {
  await nodes[0].importImage(await etcdArchive());
  await squatter.kill();
  await expectNamed("pool-voters-unreachable", /does not reach the other voters/);
});

test("with the firewall open, the pool forms and the problems go", async () => {
  for (const node of nodes) await node.run("iptables", ["-D", ...DROP_SITE_TRAFFIC]);
  for (const { hub } of nodes) await soon(() => hub.status()).toMatchObject({ pool: { members: 3 }, problems: [] });
});
