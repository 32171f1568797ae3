import { readdirSync } from "node:fs";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { names } from "../../hub/kubelet-requests.js";
import { useCloud } from "../../hub/setup.js";
import { configMap, crd, namespace, secret, service, until } from "../../lab/index.js";
import { ACCEPT } from "./accepts.js";
import { meaningOf } from "./meaning.js";

const cloud = useCloud();
const STREAMED = "watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
const RBAC = "rbac.authorization.k8s.io";

/** A namespace with a ConfigMap of each name, labelled `t=NAME`. */
async function mapsIn(name, mapNames) {
  const { admin } = cloud.cp;
  await admin.create(namespace(name));
  const add = (map, data = {}) => admin.create(configMap(map, data, { namespace: name, labels: { t: map } }));
  for (const map of mapNames) await add(map);
  return { path: `/api/v1/namespaces/${name}/configmaps`, add };
}

/** An account that may read the ConfigMaps of one namespace. */
async function readerOf(name) {
  const { admin } = cloud.cp;
  const token = await cloud.cp.serviceAccountToken(name, "reader");
  const role = { apiVersion: `${RBAC}/v1`, metadata: { name: "reader", namespace: name } };
  const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs: ["get", "list", "watch"] }];
  await admin.create({ ...role, kind: "Role", rules });
  const binding = await admin.create({
    ...role,
    kind: "RoleBinding",
    roleRef: { apiGroup: RBAC, kind: "Role", name: "reader" },
    subjects: [{ kind: "ServiceAccount", name: "reader", namespace: name }],
  });
  const allowed = (is) =>
    cloud.untilAllowed(
      `system:serviceaccount:${name}:reader`,
      { verb: "list", resource: "configmaps", namespace: name },
      is,
    );
  await allowed(true);
  const revoke = () => admin.delete(binding).then(() => allowed(false));
  return { headers: { authorization: `Bearer ${token}`, "user-agent": "agent/1" }, revoke };
}

const statusesOf = (client, paths) =>
  Promise.all(paths.map(async (path) => (await client.request("GET", path)).status));

async function restartOffline({ hub, goOffline }) {
  await goOffline();
  await hub.restart();
}

test("pages from the cache are one snapshot, whatever changes between them", async () => {
  const { hub, goOffline, goOnline } = await cloud.mightySite();
  const { path, add } = await mapsIn("pages", ["a", "b", "c", "d", "e"]);
  const page = (token = "", at = path) => hub.request("GET", `${at}?limit=2&continue=${token}`);
  let fromCloud = await page();
  const cloudToken = fromCloud.json.metadata.continue;
  while (fromCloud.json.metadata.continue) fromCloud = await page(fromCloud.json.metadata.continue);

  await goOffline();
  expect((await page(cloudToken)).status).toBe(503);
  const first = await page();
  await add("cc");
  await cloud.cp.admin.delete(`${path}/e`);
  await goOnline();
  expect(names(await hub.request("GET", path))).toEqual(["a", "b", "c", "cc", "d"]);
  const second = await page(first.json.metadata.continue);
  const pages = [first, second, await page(second.json.metadata.continue)];
  expect(pages.map(names)).toEqual([["a", "b"], ["c", "d"], ["e"]]);
  expect(pages.map(({ json }) => json.metadata.remainingItemCount)).toEqual([3, 1, undefined]);
  expect(new Set(pages.map(({ json }) => json.metadata.resourceVersion)).size).toBe(1);
  expect(pages[2].json.metadata.continue).toBeUndefined();

  expect((await page(first.json.metadata.continue, "/api/v1/namespaces/pages/secrets")).status).toBe(410);
  await hub.restart();
  expect((await page(first.json.metadata.continue)).json.reason).toBe("Expired");
});

test("F19: streaming lists work online and offline, also for an empty custom resource", async () => {
  const site = await cloud.mightySite();
  const { hub } = site;
  const { path, add } = await mapsIn("streamed", ["a", "b"]);
  await cloud.cp.admin.createCrd(crd("f19.example.com", { kind: "Goose", plural: "geese", listKind: "Flock" }));
  async function expectStream(at, type, changes) {
    const watch = await hub.watch(`${at}?${STREAMED}`);
    const { object } = await watch.waitFor(({ type }) => type === "BOOKMARK");
    const metadata = {
      resourceVersion: expect.stringMatching(/^[1-9]/),
      annotations: { "k8s.io/initial-events-end": "true" },
    };
    expect(object).toEqual({ ...type, metadata });
    expect([watch.changes, watch.events[changes.length].type]).toEqual([changes, "BOOKMARK"]);
    return watch;
  }
  const expectBoth = async (changes) => [
    await expectStream(path, { kind: "ConfigMap", apiVersion: "v1" }, changes),
    await expectStream("/apis/f19.example.com/v1/geese", { kind: "Goose", apiVersion: "f19.example.com/v1" }, []),
  ];
  const [online] = await expectBoth(["ADDED a", "ADDED b"]);
  await add("c");
  await online.waitFor(({ object }) => object.metadata.name === "c");

  await restartOffline(site);
  const [offline, empty] = await expectBoth(["ADDED a", "ADDED b", "ADDED c"]);
  expect(names(await hub.request("GET", path))).toEqual(["a", "b", "c"]);
  await add("d");
  await site.goOnline();
  await offline.waitFor(({ object }) => object.metadata.name === "d");
  expect([offline.ended, empty.ended]).toEqual([false, false]);
});

test("a Table watch has the server's rows, and names its columns first to each client", async () => {
  const { hub, direct } = await cloud.mightySite();
  const { path, add } = await mapsIn("table", ["a"]);
  const headers = { accept: ACCEPT.table };
  const { resourceVersion } = (await hub.request("GET", path, { headers })).json.metadata;
  const open = (client) => client.watch(`${path}?resourceVersion=${resourceVersion}`, { headers });
  const watches = [await open(direct), await open(hub)];
  await cloud.cp.admin.delete(await add("b"));
  await watches[1].waitFor(({ type }) => type === "DELETED");
  watches.push(await open(hub));
  const meanings = [];
  for (const watch of watches) {
    await watch.waitFor(({ type }) => type === "DELETED");
    meanings.push(
      meaningOf({ ...watch, text: watch.events.map((event) => JSON.stringify(event)).join("\n") }, { watch: true }),
    );
    watch.close();
  }
  // The server may repeat the columns, but need not.
  const [{ body }, ...proxied] = meanings;
  const expected = { ...meanings[0], body: { events: body.events, columns: [body.columns[0], null] } };
  expect(body.columns[0]).toContainEqual(expect.objectContaining({ name: "Name" }));
  expect(proxied).toEqual([expected, expected]);
});

test("a watch ends at its timeout, with a bookmark to resume from if it allows them", async () => {
  const { hub } = await cloud.mightySite();
  const { path, add } = await mapsIn("timed", ["a"]);
  const watches = await Promise.all(
    [true, false].map((is) => hub.watch(`${path}?timeoutSeconds=1&allowWatchBookmarks=${is}`)),
  );
  await until(() => watches.every(({ ended }) => ended));
  expect(watches.map(({ error }) => error)).toEqual([undefined, undefined]);
  expect(watches[1].events.map(({ type }) => type)).toEqual(["ADDED"]);
  const { type, object } = watches[0].events.at(-1);
  expect([type, object.kind]).toEqual(["BOOKMARK", "ConfigMap"]);
  await add("b");
  const resumed = await hub.watch(`${path}?resourceVersion=${object.metadata.resourceVersion}`);
  await resumed.waitFor(Boolean);
  expect(resumed.changes).toEqual(["ADDED b"]);
});

test("F06: two accounts with one User-Agent each get only their own, and no header or token reaches the other's", async () => {
  const site = await cloud.mightySite();
  const { hub } = site;
  const [red, blue] = [await mapsIn("red", ["r1", "r2"]), await mapsIn("blue", ["b1"])];
  const [asRed, asBlue] = [
    hub.withHeaders((await readerOf("red")).headers),
    hub.withHeaders((await readerOf("blue")).headers),
  ];
  const redPaths = [red.path, `${red.path}/r1`, `${red.path}?resourceVersion=0`];
  await hub.request("GET", "/api/v1/configmaps");
  await asRed.watch(red.path);
  expect(await statusesOf(asRed, [...redPaths, blue.path])).toEqual([200, 200, 200, 403]);
  expect(await statusesOf(asBlue, [...redPaths, blue.path])).toEqual([403, 403, 403, 200]);
  expect((await asBlue.watch(red.path)).status).toBe(403);

  await restartOffline(site);
  expect(names(await asRed.request("GET", red.path))).toEqual(["r1", "r2"]);
  expect(names(await asBlue.request("GET", blue.path))).toEqual(["b1"]);
  const others = [
    asBlue,
    asBlue.withHeaders({ "user-agent": "kubelet/v1.34.3" }),
    asBlue.withHeaders({ "impersonate-user": "system:serviceaccount:red:reader" }),
    asBlue.withHeaders({ "x-remote-user": `system:node:${site.nodeName}`, connection: "authorization" }),
    asBlue.withHeaders({ authorization: "Bearer mistyped" }),
    hub.withHeaders({ "impersonate-user": "nobody" }),
  ];
  const paths = [...redPaths, `${red.path}?watch=true`, "/api/v1/configmaps?fieldSelector=metadata.namespace%3Dred"];
  for (const other of others) {
    for (const status of await statusesOf(other, paths)) expect([401, 403, 503]).toContain(status);
  }
  expect(await statusesOf(asBlue, [`${blue.path}/..%2F..%2Fred%2Fconfigmaps%2Fr1`, `${blue.path}/r1`])).toEqual([
    400, 404,
  ]);
  const token = (await asRed.request("GET", `${red.path}?limit=1`)).json.metadata.continue;
  const nextPage = `${red.path}?limit=1&continue=${token}`;
  expect([...(await statusesOf(asBlue, [nextPage])), ...(await statusesOf(asRed, [nextPage]))]).toEqual([410, 200]);
  expect(readdirSync(dirname(hub.cacheDir)).sort()).toEqual(["cache", "root"]);
});

test("F06: excluded resources and clients work online and get 503 offline, even if an earlier run kept them", async () => {
  const site = await cloud.mightySite();
  const { hub } = site;
  const { path } = await mapsIn("excluded", ["a"]);
  await cloud.cp.admin.create(secret("key", { password: "p" }, { namespace: "excluded" }));
  const secrets = ["", "/key"].map((name) => `/api/v1/namespaces/excluded/secrets${name}`);
  const backup = hub.withHeaders({ "user-agent": "Backup/2.0" });
  const backupPaths = ["/api/v1/namespaces/excluded/serviceaccounts", "/version"];
  await statusesOf(hub, secrets);
  await hub.restart({ args: ["--no-cache-resources=secrets", "--no-cache-clients=backup"] });
  expect(await statusesOf(hub, [...secrets, path])).toEqual([200, 200, 200]);
  expect(await statusesOf(backup, backupPaths)).toEqual([200, 200]);
  await (await hub.watch(secrets[0])).waitFor(({ type }) => type === "ADDED");
  await site.goOffline();
  expect(await statusesOf(hub, [...secrets, path])).toEqual([503, 503, 200]);
  expect(await statusesOf(backup, [...backupPaths, path])).toEqual([503, 503, 503]);
  await hub.restart({ args: [] });
  expect(await statusesOf(hub, [...secrets, ...backupPaths, path])).toEqual([503, 503, 503, 503, 200]);
});

test("a 403 passes through, and revokes what that identity had cached", async () => {
  const site = await cloud.site();
  const { path } = await mapsIn("revoked", ["a", "b"]);
  const { headers, revoke } = await readerOf("revoked");
  const reader = site.hub.withHeaders(headers);
  const paths = [path, `${path}?labelSelector=t%3Da`, `${path}/a`];
  expect(await statusesOf(reader, paths)).toEqual([200, 200, 200]);
  await revoke();
  expect(await statusesOf(reader, [path, `${path}/a`])).toEqual([403, 403]);
  await restartOffline(site);
  expect(await statusesOf(reader, [...paths, `${path}/b`])).toEqual([503, 503, 503, 503]);
});

test("F11: two selectors on one resource each keep their own, and a mistaken path takes nothing away", async () => {
  const site = await cloud.mightySite();
  await mapsIn("f11", ["f11-a", "f11-b", "f11-c"]);
  const [a, b, c] = ["a", "b", "c"].map((t) => `/api/v1/configmaps?labelSelector=t%3Df11-${t}`);
  expect(await statusesOf(site.hub, [a, b])).toEqual([200, 200]);
  expect(await statusesOf(site.hub, ["/api/v1/configmaps/f11-a"])).toEqual([404]);
  await restartOffline(site);
  expect(names(await site.hub.request("GET", a))).toEqual(["f11-a"]);
  expect(names(await site.hub.request("GET", b))).toEqual(["f11-b"]);
  expect(await statusesOf(site.hub, [c, "/api/v1/configmaps"])).toEqual([503, 503]);
});

test("F16: large lists and events are the same offline, with and without gzip, and the headers are true", async () => {
  const site = await cloud.mightySite();
  const { path, add } = await mapsIn("f16", []);
  const data = { text: "0123456789".repeat(50_000) };
  const gzip = { "accept-encoding": "gzip" };
  await add("a", data);
  await add("b", data);
  expect((await site.hub.request("GET", path, { headers: gzip })).headers["content-encoding"]).toBe("gzip");
  const watch = await site.hub.watch(path, { headers: gzip });
  await add("c", data);
  expect((await watch.waitFor(({ object }) => object.metadata.name === "c")).object.data).toEqual(data);
  await restartOffline(site);
  for (const at of [path, `${path}/c`]) {
    const direct = meaningOf(await site.direct.request("GET", at));
    const [plain, packed] = [await site.hub.request("GET", at), await site.hub.request("GET", at, { headers: gzip })];
    expect([meaningOf(plain), meaningOf(packed)]).toEqual([direct, direct]);
    expect([plain.headers["content-encoding"], packed.headers["content-encoding"]]).toEqual([undefined, undefined]);
    for (const { headers, body } of [plain, packed]) expect(Number(headers["content-length"])).toBe(body.length);
  }
});

test("F18: spec.clusterIP!=None leaves out headless Services, and an unknown field gets the server's answer", async () => {
  const site = await cloud.mightySite();
  const { hub, direct } = site;
  await cloud.cp.admin.create(service("headless", { spec: { clusterIP: "None" } }));
  const [withAddress, unknown] = ["clusterIP!%3DNone", "unheardOf%3Dx"].map(
    (term) => `/api/v1/services?fieldSelector=spec.${term}`,
  );
  expect(names(await hub.request("GET", "/api/v1/services"))).toEqual(["headless", "kubernetes"]);
  for (const path of [withAddress, unknown, `${unknown}&resourceVersion=0`]) {
    // Servers before 1.31 refuse spec.clusterIP too.
    expect(meaningOf(await hub.request("GET", path))).toEqual(meaningOf(await direct.request("GET", path)));
  }
  await restartOffline(site);
  expect(names(await hub.request("GET", withAddress))).toEqual(["kubernetes"]);
  expect((await hub.request("GET", unknown)).status).toBe(503);
});
