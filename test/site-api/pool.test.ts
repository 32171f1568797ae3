/** The site API on hubs with no kubelet and no runtime. test/kubelet/site-api.test.ts has those. */
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type LabPool, startPool } from "../coordinator/pool.js";
import { useCloud } from "../hub/setup.js";
import {
  Client,
  freePort,
  KUBELET_HEADERS,
  kubectl,
  mustRun,
  pod,
  runEdgehub,
  type Site,
  scratchDir,
  secret,
  until,
} from "../lab/index.js";
import { NODE_STATUS, OTHERS, randomPods, richPod } from "./samples.js";
import { clientOf, issue, output, saved, startKubectl, TABLE, timeless } from "./support.js";

const cloud = useCloud();
const PODS = "/api/v1/namespaces/default/pods";
const EVENTS = "/api/v1/namespaces/default/events";
const PASSWORD = "correct-horse-battery";
const STRATEGIC = { "content-type": "application/strategic-merge-patch+json" };

let pool: LabPool;
let here: Site;
let peer: Site;
let url: string;
let root: string;
let viewer: string;
let operator: string;

const asKubelet = (site: Site) => site.hub.withHeaders(KUBELET_HEADERS);
const rootOf = async (site: Site) =>
  saved(await runEdgehub(["kubeconfig", "--serve-port", String(site.hub.ports.serve)]));
const issueHere = (name: string, user: string, role: string, ...more: string[]) =>
  issue(cloud.cp, name, user, role, ["--server", url, ...more]);
const names = (answer) => answer.json.items.map(({ metadata }) => metadata.name);

async function addMember(nodeName: string, pods: object[]) {
  const { cp } = cloud;
  const serving = await cp.ca.issue({
    commonName: `system:node:${nodeName}`,
    groups: ["system:nodes"],
    hosts: ["kubernetes"],
  });
  const port = String(await freePort());
  const args = ["--site-port", port, "--tls-cert-file", serving.certFile, "--tls-private-key-file", serving.keyFile];
  const site = await pool.add({ nodeName, args, labels: { "node-role.kubernetes.io/edge": "" } });
  await cp.admin.patch(`/api/v1/nodes/${nodeName}/status`, { status: NODE_STATUS });
  for (const each of pods) await cp.admin.create(each);
  await asKubelet(site).watch(`/api/v1/pods?fieldSelector=spec.nodeName%3D${nodeName}`);
  return { site, port };
}

async function event(name: string) {
  const { uid } = (await cloud.cp.admin.get(`${PODS}/rich`)).metadata;
  const involvedObject = { kind: "Pod", namespace: "default", name: "rich", uid };
  const times = { firstTimestamp: "2020-01-02T03:04:05Z", lastTimestamp: "2020-01-02T03:04:05Z" };
  return {
    apiVersion: "v1",
    kind: "Event",
    metadata: { name },
    involvedObject,
    reason: "Pulled",
    message: " text ",
    source: { component: "kubelet", host: "here" },
    count: 1,
    ...times,
  };
}

beforeAll(async () => {
  const { cp } = cloud;
  await cp.admin.applyFile(new URL("../../deploy/hub-rbac.yaml", import.meta.url));
  for (const each of [...OTHERS, secret("password", { password: PASSWORD })]) await cp.admin.create(each);
  pool = await startPool(cp, { size: 0 });
  const [first, second] = await Promise.all([
    addMember("here", [richPod("rich", "here")]),
    addMember("peer", [pod("far", { nodeName: "peer" })]),
  ]);
  [here, peer, url] = [first.site, second.site, `https://127.0.0.1:${first.port}`];
  await cp.admin.create(pod("elsewhere", { nodeName: "another-shop" }));
  for (const path of ["configmaps/settings", "secrets/password"])
    await until(
      async () => (await asKubelet(here).request("GET", `/api/v1/namespaces/default/${path}`)).status === 200,
    );
  [root, viewer, operator] = await Promise.all([
    rootOf(here),
    issueHere(pool.name, "vera", "view"),
    issueHere(pool.name, "Otto Ö", "operate"),
  ]);
  await until(async () => names(await clientOf(viewer).request("GET", PODS)).join() === "far,rich", "the pool's pods");
});
afterAll(() => pool?.stop());

describe("online", () => {
  async function expectAsInCloud(path: string) {
    const site = clientOf(viewer);
    await expect
      .poll(async () => (await site.request("GET", path)).json, { timeout: 30_000 })
      .toEqual(await cloud.cp.admin.get(path));
    const [ours, theirs] = await Promise.all(
      [site, cloud.cp.admin].map((each) => each.request("GET", path, { headers: TABLE })),
    );
    expect(timeless(ours.json), path).toEqual(timeless(theirs.json));
  }

  test("each kind's JSON and table are the API server's", async () => {
    await asKubelet(here).request("POST", EVENTS, { body: await event("online") });
    const paths = await Promise.all(OTHERS.map((each) => cloud.cp.admin.pathOf(each)));
    for (const path of [
      ...paths,
      `${PODS}/rich`,
      `${PODS}/far`,
      "/api/v1/nodes/here",
      "/api/v1/nodes/peer",
      `${EVENTS}/online`,
    ])
      await expectAsInCloud(path);
  });

  test("pods in 60 random states have the API server's columns", async () => {
    const { admin } = cloud.cp;
    const pods = randomPods("here", 60);
    await Promise.all(
      pods.map(async ({ object, status }) =>
        admin.patch(`${await admin.pathOf(await admin.create(object))}/status`, { status }),
      ),
    );
    await admin.delete(`${PODS}/random-0`, 3600);
    const path = `${PODS}?labelSelector=app%3Drandom&includeObject=Object`;
    const tableOf = async (client) => timeless((await client.request("GET", path, { headers: TABLE })).json);
    const expected = await tableOf(admin);
    expect(new Set(expected.rows.map(({ cells }) => cells[2])).size).toBeGreaterThan(10);
    await expect.poll(() => tableOf(clientOf(root)), { timeout: 30_000 }).toEqual(expected);
    await admin.request("DELETE", `${PODS}?labelSelector=app%3Drandom&gracePeriodSeconds=0`);
    await until(async () => names(await clientOf(root).request("GET", PODS)).join() === "rich");
  });

  test("a 64-bit integer keeps its digits, also through a peer", async () => {
    const body = JSON.stringify(
      pod("huge", {
        nodeName: "peer",
        spec: { tolerations: [{ operator: "Exists", effect: "NoExecute", tolerationSeconds: 7 }] },
      }),
    );
    await cloud.cp.admin.request("POST", PODS, { body: body.replace(":7}", ":9223372036854775807}") });
    await until(async () =>
      (await clientOf(viewer).request("GET", `${PODS}/huge`)).text.includes(":9223372036854775807}"),
    );
    await cloud.cp.admin.delete(`${PODS}/huge`);
    await until(async () => (await clientOf(viewer).request("GET", `${PODS}/huge`)).status === 404);
  });

  test("a watch from a list has what changed in between, and later a peer's changes", async () => {
    const [site, { admin }] = [clientOf(viewer), cloud.cp];
    const { resourceVersion } = (await site.request("GET", PODS)).json.metadata;
    await admin.patch(`${PODS}/rich`, { metadata: { labels: { seen: "yes" } } });
    await until(async () => names(await site.request("GET", `${PODS}?labelSelector=seen`)).length === 1);
    const watch = await site.watch(`${PODS}?resourceVersion=${resourceVersion}`);
    await admin.create(pod("brief", { nodeName: "peer" }));
    await watch.waitFor(({ type }) => type === "ADDED");
    const withBrief = (await site.request("GET", PODS)).json.metadata.resourceVersion;
    await admin.delete(`${PODS}/brief`);
    await watch.waitFor(({ type }) => type === "DELETED");
    watch.close();
    expect(watch.changes.filter((each) => each !== "MODIFIED brief")).toEqual([
      "MODIFIED rich",
      "ADDED brief",
      "DELETED brief",
    ]);
    for (const version of [withBrief, "12345"]) {
      const gap = await site.watch(`${PODS}?resourceVersion=${version}`);
      await until(() => gap.ended);
      expect(gap.changes).toEqual(["ERROR 410"]);
    }
  });

  test("the access table", async () => {
    const { cp } = cloud;
    const [expired, foreign, peersRoot] = await Promise.all([
      issueHere(pool.name, "erna", "operate", "--valid", "1s"),
      issueHere("other-shop", "fritz", "operate"),
      rootOf(peer),
    ]);
    const { ca, serverName, cert } = clientOf(operator).target;
    const bare = { url, ca, serverName };
    const credentialsOf = ({ cert, key }) => new Client({ ...bare, cert, key });
    const lookalike = await cp.ca.issue({ commonName: "otto", groups: ["edgehub:site:operate"] });
    const forwarded = { "x-edgehub-node": "here", "x-edgehub-technician": cert.replace(/-----[^-]+-----|\n/g, "") };
    await until(async () => (await clientOf(expired).request("GET", PODS)).json.message?.includes("expired at"));
    const callers = {
      "no certificate": new Client(bare),
      "an expired one": clientOf(expired),
      "another pool's": clientOf(foreign),
      "a node's": credentialsOf(await cp.nodeTarget("peer")),
      "the cloud's administrator": credentialsOf(cp.admin.target),
      "the cloud's CA, with a technician's names": credentialsOf(lookalike),
      "a pod's token": new Client({ ...bare, token: await cp.serviceAccountToken("default", "app") }),
      "another node's root": credentialsOf(clientOf(peersRoot).target),
      "a stranger node that forwards": credentialsOf(await cp.nodeTarget("another-shop")).withHeaders(forwarded),
      "view that forwards": clientOf(viewer).withHeaders(forwarded),
      "view that impersonates": clientOf(viewer).withHeaders({ "impersonate-user": "root" }),
      view: clientOf(viewer),
      operate: clientOf(operator),
      root: clientOf(root),
    };
    const requests = [
      ["GET", `${PODS}/rich`],
      ["GET", `${PODS}/far`],
      ["POST", `${PODS}/rich/exec?command=sh&stdout=true`],
      ["GET", `${PODS}/far/portforward`],
      ["DELETE", `${PODS}/rich`],
      ["GET", "/api/v1/namespaces/default/secrets/password"],
      ["GET", "/api/v1/watch/secrets"],
    ];
    const table = {};
    for (const [name, client] of Object.entries(callers))
      table[name] = (await Promise.all(requests.map(([method, path]) => client.request(method, path))))
        .map(({ status }) => status)
        .join(" ");
    const all = (status) => requests.map(() => status).join(" ");
    // An exec that is allowed gets a 400 here, as it is no upgrade.
    expect(table).toEqual({
      ...Object.fromEntries(Object.keys(callers).map((name) => [name, all(401)])),
      "another pool's": all(403),
      "view that impersonates": all(403),
      view: "200 200 403 403 403 403 403",
      operate: "200 200 400 400 403 403 403",
      root: "200 404 400 404 403 403 403",
    });
    expect((await clientOf(operator, { url: cp.url, serverName: undefined }).request("GET", PODS)).status).toBe(401);
  });

  test("the hub that has the pod checks the role itself", async () => {
    const member = new Client({ ...clientOf(viewer).target, ...(await cloud.cp.nodeTarget("peer", url)) });
    const certificate = clientOf(viewer).target.cert.replace(/-----[^-]+-----|\n/g, "");
    const headers = { "x-edgehub-node": "here", "x-edgehub-technician": certificate };
    expect(names(await member.request("GET", PODS, { headers }))).toEqual(["rich"]);
    for (const action of ["exec", "attach", "portforward", "restart"])
      expect((await member.request("POST", `${PODS}/rich/${action}`, { headers })).json.message).toContain(
        "needs the role operate",
      );
  });

  test("a user's streams are bounded, and hold up neither root nor kubelet", async () => {
    const site = clientOf(await issueHere(pool.name, "greedy", "view"));
    const watches = [];
    for (let count = 0; count < 33; count++) watches.push(await site.watch("/api/v1/services"));
    expect(watches.map(({ status }) => status)).toEqual([...Array(32).fill(200), 429]);
    expect((await clientOf(root).request("GET", PODS)).status).toBe(200);
    expect((await asKubelet(here).request("GET", `${PODS}/rich`)).status).toBe(200);
    for (const watch of watches) watch.close();
    await until(async () => (await site.request("GET", PODS)).status === 200);
  });

  test.each([
    [`${PODS}/..%2F..%2Fetc%2Fpasswd/log`, 400, "badly encoded part"],
    [`${PODS}/a%20b/log`, 400, "not a valid namespace and name"],
    [`${PODS}/rich/log?container=../../x`, 400, "is not valid for pod rich"],
    [`${PODS}/rich/log?tailLines=-1`, 400, "tailLines must be"],
    [`${PODS}/far/log?limitBytes=1e3`, 400, "limitBytes must be"],
    [`${PODS}/rich/log?sinceTime=$(id)`, 400, "sinceTime must be"],
    [`${PODS}/rich/log?previous=true`, 400, "previous terminated container"],
    [`${PODS}?fieldSelector=spec.x%3D1`, 400, "field label not supported"],
    [`${PODS}?labelSelector=a%3D%3D%3D`, 400, ""],
    [`${PODS}/elsewhere`, 404, "has only the pods of the pool"],
    ["/api/v1/namespaces/default/configmaps/unread", 503, "is not known"],
    [`${PODS}/rich/proxy/x`, 403, "does not serve"],
  ])("%s gets %i", async (path, code, text) => {
    expect((await clientOf(operator).request("GET", path)).json).toMatchObject({
      code,
      message: expect.stringContaining(text),
    });
  });

  test.each([
    [["kubeconfig", "--role", "view"], "add --pool"],
    [["kubeconfig", "--pool", "p", "--user", "a\nb"], "--user cannot be"],
    [["kubeconfig", "--pool", "p", "--user", "a", "--role", "admin"], "one of view, operate"],
    [["kubeconfig", "--pool", "p", "--user", "a", "--valid", "9000h"], "from 1s to 8784h"],
    [["kubeconfig", "--pool", "typo", "--user", "a", "--kubeconfig", "ADMIN"], 'labelled for the pool "typo"'],
    [
      ["kubeconfig", "--pool", "p", "--user", "a", "--server", "https://x", "--kubeconfig", "NODE"],
      "give a --kubeconfig that may",
    ],
    [["restart", "rich", "--kubeconfig", "VIEW", "--context", "typo"], "typo"],
    [["restart"], "no pod is named"],
    [["restart", "../x"], "is not a pod's name"],
    [["restart", "rich", "--kubeconfig", "VIEW"], "needs the role operate"],
  ])("edgehub %j says what is wrong", async (args, text) => {
    const files = { ADMIN: cloud.cp.kubeconfig, NODE: here.kubeconfig, VIEW: viewer };
    const outcome = await runEdgehub(args.map((arg) => files[arg] ?? arg));
    expect(outcome).toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(/^edgehub: .*\n$/) });
    expect(outcome.stderr).toContain(text);
  });
});

describe("cut off, and restarted", () => {
  beforeAll(async () => {
    await Promise.all([here, peer].map((site) => site.goOffline()));
    await pool.etcd.kill();
    await Promise.all([here, peer].map(({ hub }) => hub.restart()));
  });

  test("F44: a first kubectl gets and describes each kind, with no etcd either", async () => {
    await asKubelet(here).request("POST", EVENTS, { body: await event("offline") });
    const { stdout, stderr } = await kubectl(viewer, [
      "get",
      "po,no,ev,svc,endpointslices,cm,leases",
      "-A",
      "-o",
      "name",
    ]);
    expect(stdout.split("\n"), stderr).toEqual(
      expect.arrayContaining([
        "pod/far",
        "pod/rich",
        "node/peer",
        "event/offline",
        "service/plain",
        "endpointslice.discovery.k8s.io/long",
        "configmap/settings",
      ]),
    );
    expect(stderr).toContain(`Warning: the site API has only the pods of the pool ${pool.name}`);
    expect(stderr).toMatch(/Warning: peer last got its pods' specs from the cloud \S+ ago/);
    expect(await output(root, "describe", "pod", "rich")).toMatch(/Pulled +\S+ +kubelet +text/);
    expect(await output(viewer, "get", "events", "--sort-by=.metadata.creationTimestamp")).toContain("Pulled");
    expect(await output(viewer, "describe", "node", "peer")).toMatch(/default +far/);
    expect(await output(viewer, "describe", "service", "plain")).toContain("10.0.0.3");
    expect(await output(viewer, "auth", "can-i", "list", "pods")).toBe("yes\n");
    expect((await kubectl(viewer, ["auth", "can-i", "create", "pods", "--subresource=exec"])).stdout).toMatch(/^no/);
    expect((await kubectl(operator, ["delete", "pod", "rich"])).stderr).toContain("`edgehub restart POD`");
  });

  test("a watch shows the status that kubelet reports, which the cloud has not seen", async () => {
    const watch = await startKubectl(viewer, "get", "pods", "-o", "wide", "-w");
    await watch.printed(/far +0\/1 +Pending/);
    const containerStatuses = [{ name: "main", ready: true, restartCount: 4, state: { running: {} } }];
    const body = { status: { phase: "Running", podIPs: [{ ip: "10.9.8.7" }], containerStatuses } };
    expect((await asKubelet(peer).request("PATCH", `${PODS}/far/status`, { headers: STRATEGIC, body })).status).toBe(
      503,
    );
    await watch.printed(/far +1\/1 +Running +4 .* 10\.9\.8\.7 +peer/);
  });

  test("on the plain port, a refused kubectl is told of `edgehub kubeconfig`", async () => {
    expect((await kubectl(here.hub.kubeconfig, ["get", "pods"])).stderr).toContain("`edgehub kubeconfig`");
    const ask = async (agent) =>
      (await here.hub.request("GET", `${PODS}/rich/log`, { headers: { "user-agent": agent } })).json.message;
    expect(await ask("kubectl/v1.34.3")).toContain("`edgehub kubeconfig`");
    expect(await ask("kubelet/v1.34.3")).not.toContain("kubeconfig");
  });

  test("a support bundle has each part, and no Secret, token or key", async () => {
    const token = await cloud.cp.serviceAccountToken("default", "app");
    await here.hub.request("GET", `/api/v1/namespaces/default/configmaps/${token.slice(0, 250)}`, {
      headers: { authorization: `Bearer ${token}` },
    });
    const dir = scratchDir("bundle");
    const args = [
      "support-bundle",
      "--serve-port",
      String(here.hub.ports.serve),
      "--disk-cache-path",
      here.hub.cacheDir,
    ];
    const { stdout, stderr } = await runEdgehub(args, { cwd: dir });
    await mustRun("tar", ["xzf", stdout.trim()], { cwd: dir });
    const read = (name) => readFileSync(join(dir, "edgehub-support", name), "utf8");
    expect([stderr, JSON.parse(read("status.json")).cloud.state]).toEqual(["", "offline"]);
    expect(read("refused-requests.json")).toContain("kubectl");
    expect(read("hub.log")).toContain('"msg":"started"');
    expect(JSON.parse(read("cache.json")).views.map(({ resource }) => resource)).toContain("secrets");
    expect(JSON.parse(read("versions.json"))).toMatchObject({ hub: "0.1.0", node: process.version });
    const all = readdirSync(join(dir, "edgehub-support")).map(read).join();
    for (const text of [PASSWORD, btoa(PASSWORD), token.split(".")[2], "PRIVATE KEY"]) expect(all).not.toContain(text);
    expect((await runEdgehub([...args, "-o", stdout.trim()], { cwd: dir })).stderr).toContain("exists already");
  });

  test.each([
    ["frozen", () => peer.hub.signal("SIGSTOP")],
    ["down", () => peer.hub.kill()],
  ])("a peer that is %s is named in an error, and in a list's warning", async (_, stop) => {
    await stop();
    const byName = clientOf(viewer).request("GET", `${PODS}?fieldSelector=metadata.name%3Dfar`);
    const [logs, list, own] = await Promise.all(
      [
        ["logs", "far"],
        ["get", "pods"],
        ["get", "pod", "rich"],
      ].map((args) => kubectl(operator, args)),
    );
    expect([logs.code, logs.stderr]).toEqual([1, expect.stringContaining("the pods of peer are missing")]);
    expect([list.code, list.stderr]).toEqual([0, expect.stringContaining("Warning: the pods of peer are missing")]);
    expect(list.stdout).toContain("rich");
    expect((await byName).status).toBe(503);
    expect([own.code, own.stderr]).toEqual([0, expect.not.stringContaining("peer")]);
  });

  test("a watch takes a peer in when it returns, and ends with an error when it is lost", async () => {
    const watch = await clientOf(viewer).watch(PODS);
    await peer.hub.restart();
    await watch.waitFor(({ object }) => object.metadata.name === "far");
    await peer.hub.kill();
    expect((await watch.waitFor(({ type }) => type === "ERROR")).object.message).toContain(
      "the pods of peer are missing",
    );
  });

  test("a support bundle of a hub that is down has the cache's listing, and says what is missing", async () => {
    const file = join(scratchDir("bundle"), "bundle.tgz");
    const flags = ["--serve-port", String(peer.hub.ports.serve), "--disk-cache-path", peer.hub.cacheDir, "-o", file];
    expect(await runEdgehub(["support-bundle", ...flags])).toMatchObject({
      code: 0,
      stderr: expect.stringContaining("no hub answers"),
    });
    expect(await mustRun("tar", ["tzf", file])).toMatch(/cache\.json.*missing\.txt/s);
  });

  test("back online, a new CA ends the old certificates and their streams, and a kubeconfig with CRLF works", async () => {
    await here.goOnline();
    const watch = await clientOf(viewer).watch("/api/v1/services");
    await cloud.cp.admin.delete("/api/v1/namespaces/kube-system/secrets/edge-hub-site-api-ca");
    const renewed = await issueHere(pool.name, "vera", "view");
    await until(() => watch.ended);
    expect((await clientOf(viewer).request("GET", PODS)).status).toBe(401);
    writeFileSync(renewed, `\uFEFF${readFileSync(renewed, "utf8").replaceAll("\n", "\r\n")}`);
    const { stderr } = await runEdgehub(["restart", "rich"], { env: { KUBECONFIG: renewed } });
    expect(stderr).toContain("vera has the role view");
    const path = `${EVENTS}/offline`;
    await expect
      .poll(async () => (await clientOf(root).request("GET", path)).json, { timeout: 30_000 })
      .toEqual(await until(() => cloud.cp.admin.get(path)));
  });
});

test("a taken port is in the status, the hub runs on, and it takes the port once that is free", async () => {
  const port = await freePort();
  const other = createServer().listen(port, "127.0.0.1");
  await once(other, "listening");
  const site = await cloud.site({ args: ["--site-port", String(port)] });
  const { siteApi, problems } = await site.hub.status();
  expect(siteApi).toEqual({
    port,
    addresses: [],
    error: expect.stringContaining(`port ${port} on 127.0.0.1 is in use`),
  });
  expect(problems.map(({ code }) => code)).toContain("site-api-unavailable");
  expect((await runEdgehub(["kubeconfig", "--serve-port", String(site.hub.ports.serve)])).stderr).toContain(
    "--site-port",
  );
  other.close();
  await until(async () => (await site.hub.status()).siteApi.addresses.length === 1);
  // This hub has no serving certificate.
  expect(await output(await rootOf(site), "get", "nodes", "-o", "name")).toBe(`node/${site.nodeName}\n`);
});

test("a hub whose management port has the site API's number keeps it", async () => {
  const ports = { proxy: await freePort(), serve: await freePort(), secure: await freePort() };
  const site = await cloud.site({ ports, args: ["--site-port", String(ports.serve)] });
  expect((await site.hub.status()).siteApi.error).toContain("another of this hub's ports");
});
