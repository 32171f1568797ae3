/** A technician's laptop is the host. It reaches the first node, and the others only through that one. */
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { kubectl, pod, runEdgehub, until, waitUntilReported } from "../lab/index.js";
import { startK9s } from "../site-api/k9s.js";
import { expectPodCommandsToWork, TALKER } from "../site-api/pod-commands.js";
import { clientOf, issue, output, saved, TABLE, timeless } from "../site-api/support.js";
import { soon } from "./checks.js";
import { OPERATOR_LEASE, SHOP_LIMIT_MS, type Shop, startShop } from "./shop.js";

let shop: Shop;
let viewer: string;
let operator: string;

const talkerOn = ({ nodeName }) => `talker-${nodeName}`;

beforeAll(async () => {
  shop = await startShop({ hubArgs: () => ["--site-bind-address=0.0.0.0"] });
  await shop.everyNode((node) => shop.cp.admin.create(pod(talkerOn(node), { nodeName: node.nodeName, ...TALKER })));
  [viewer, operator] = [await issue(shop.cp, "shop", "vera", "view"), await issue(shop.cp, "shop", "otto", "operate")];
  await shop.everyNode((node) => waitUntilReported(shop.cp, node));
  await shop.everyNode(({ hub }) => until(async () => (await hub.status()).siteApi.technicians === "shop"));
});
afterEach(({ task }) => {
  if (task.result?.state === "fail") console.log(shop.logs());
});
afterAll(() => shop?.stop());

test("online, every served object's JSON and table row are the API server's", async () => {
  const [site, { admin }] = [clientOf(viewer), shop.cp];
  for (const list of ["pods", "nodes", "events", "services", "configmaps"]
    .map((each) => `/api/v1/${each}`)
    .concat("/apis/discovery.k8s.io/v1/endpointslices")) {
    const { items, kind, apiVersion } = (await site.request("GET", list)).json;
    expect(items.length, list).toBeGreaterThan(2);
    for (const { metadata } of items.slice(0, 40)) {
      const path = await admin.pathOf({ apiVersion, kind: kind.replace("List", ""), metadata });
      const isSame = async () => {
        const [ours, theirs, ourRow, theirRow] = await Promise.all(
          [{}, TABLE].flatMap((headers) => [site, admin].map((each) => each.request("GET", path, { headers }))),
        );
        expect([ours.json, timeless(ourRow.json)]).toEqual([theirs.json, timeless(theirRow.json)]);
        return true;
      };
      await until(isSame, `${path} to be the same`, 60_000);
    }
  }
});

test("a site Lease is the one that pods read, with the API server's columns", async () => {
  const site = clientOf(viewer);
  const inCloud = await shop.cp.admin.request("GET", "/apis/coordination.k8s.io/v1/leases", { headers: TABLE });
  const row = await site.request("GET", OPERATOR_LEASE, { headers: TABLE });
  expect(timeless(row.json).columns).toEqual(timeless(inCloud.json).columns);
  expect(await output(viewer, "get", "leases", "-A")).toMatch(/default +operator +\S*operator-shop/);
});

test("F44: cut off and rebooted, a list has every pod's new address and restart count", async () => {
  const before = await shop.podAddresses();
  await shop.goOffline();
  await shop.everyNode((node) => node.reboot());
  await shop.waitUntilServing();
  await shop.everyNode((node) => until(() => node.podOutput(talkerOn(node)), "the pod to start", SHOP_LIMIT_MS));
  const addresses = Object.entries(await shop.podAddresses()).filter(([, address]) => address);
  expect(addresses.filter(([name, address]) => address !== before[name]).length).toBeGreaterThan(10);
  const wrongRows = async () => {
    const table = await output(viewer, "get", "pods", "-A", "-o", "wide");
    const isShown = ([name, address]) => new RegExp(`${name} +1/1 +Running +[1-9].* ${address} `).test(table);
    return addresses.every(isShown) ? "" : `${addresses.filter((each) => !isShown(each))}\n${table}`;
  };
  await soon(wrongRows).toBe("");
  const replica = addresses.find(([name]) => name === "web-a")[1];
  expect(await output(viewer, "describe", "service", "web")).toContain(replica);
  expect(await output(viewer, "get", "nodes", "-o", "name")).toBe("node/shop-1\nnode/shop-2\nnode/shop-3\n");
  await soon(() => output(viewer, "get", "lease", "operator")).toContain("operator-shop");
});

test.each([
  ["a local pod", 0],
  ["a pod on a peer", 1],
])("each command works for %s", async (_, index) => {
  const node = shop.nodes[index];
  await expectPodCommandsToWork(operator, node, talkerOn(node), (name) =>
    runEdgehub(["restart", name, "--kubeconfig", operator], { timeoutMs: SHOP_LIMIT_MS }),
  );
  const refused = await kubectl(viewer, ["exec", talkerOn(node), "--", "true"]);
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining("needs the role operate")]);
});

test("k9s lists the pods and shows a log", async () => {
  const node = shop.nodes[2];
  const k9s = await startK9s(viewer);
  for (const each of shop.nodes) await k9s.shows(talkerOn(each));
  const filtered = await startK9s(viewer, `pods /${talkerOn(node)}`);
  await filtered.shows("Running");
  filtered.press("l");
  await filtered.shows(/run ([\w-]+)/.exec(node.podOutput(talkerOn(node)))[1]);
});

test("root gets a kubeconfig and a support bundle with no preparation, and reaches only that node", async () => {
  const node = shop.nodes[2];
  const flags = ["--serve-port", String(node.hub.ports.serve)];
  const root = saved(await node.edgehub(["kubeconfig", ...flags]));
  const asRoot = ["--server", `https://${node.address}:10270`, "--tls-server-name", "localhost"];
  expect(await output(root, ...asRoot, "get", "nodes", "-o", "name")).toBe("node/shop-3\n");
  const bundle = await node.edgehub([
    "support-bundle",
    ...flags,
    "--disk-cache-path",
    node.hubCacheDir,
    "-o",
    `${root}.tar.gz`,
  ]);
  expect(bundle).toEqual({ code: 0, stdout: `${root}.tar.gz\n`, stderr: "" });
});

test("a restart that might leave a pod down is refused, and a dead kubelet does not look alive", async () => {
  const node = shop.nodes[2];
  const restart = () => runEdgehub(["restart", "web-b", "--kubeconfig", operator, "--context", "shop-2"]);
  const { image } = (await shop.cp.admin.get("/api/v1/namespaces/default/pods/web-b")).spec.containers[0];
  await node.run("ctr", ["-n", "k8s.io", "images", "tag", image, "lab.invalid/kept:1"]);
  await node.run("ctr", ["-n", "k8s.io", "images", "remove", image]);
  expect(await restart()).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`the image ${image} is not on the node`),
  });
  await node.run("ctr", ["-n", "k8s.io", "images", "tag", "lab.invalid/kept:1", image]);
  await node.kubelet.stop();
  await soon(() => output(viewer, "get", "nodes")).toMatch(/shop-2 +Ready.*shop-3 +NotReady/s);
  expect((await kubectl(viewer, ["get", "pods"])).stderr).toContain("Warning: kubelet on shop-3 is silent");
});

test("a machine that is off gives a prompt error that names it, and a list says that its pods are missing", async () => {
  const node = shop.nodes[2];
  await node.powerCut();
  const [logs, list] = await Promise.all(
    [
      ["logs", talkerOn(node)],
      ["get", "pods"],
    ].map((args) => kubectl(viewer, args, { timeoutMs: 15_000 })),
  );
  expect([logs.code, logs.stderr]).toEqual([1, expect.stringContaining("the pods of shop-3 are missing")]);
  expect([list.code, list.stderr]).toEqual([0, expect.stringContaining("Warning: the pods of shop-3 are missing")]);
  await node.powerOn();
});

test("the execs and restarts reach the cloud as Events, also after another power cut", async () => {
  await shop.nodes[1].reboot();
  await shop.goOnline();
  const events = async () =>
    (await shop.cp.admin.get("/api/v1/events?fieldSelector=source%3Dedgehub")).items.map(
      (each) => `${each.involvedObject.name}: ${each.message}`,
    );
  const actions = ['ran "sh" in container main', "forwarded ports to the pod", "restarted the pod's containers"];
  await soon(events).toEqual(
    expect.arrayContaining(
      actions.flatMap((action) => [
        `talker-shop-1: otto (role operate) ${action}`,
        `talker-shop-2: otto (role operate, through shop-1) ${action}`,
      ]),
    ),
  );
});
