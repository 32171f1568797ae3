// Keeps a small cache that this release wrote in test/operations/caches, which every later release must open.
// Run it once for each release: npm run build && npx tsx scripts/keep-cache.ts
import { deepStrictEqual } from "node:assert";
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { crc32, gzipSync } from "node:zlib";
import { diskStores } from "../src/cache/folder.js";
import { bootId } from "../src/cache/receipt-file.js";
import { VERSION } from "../src/cli/version.js";
import { AS_KUBELET, event, leaseOf, tokenRequest } from "../test/hub/kubelet-requests.js";
import {
  clusterRoleBinding,
  crd,
  EDGEHUB,
  KUBELET_HEADERS,
  mustRun,
  scratchDir,
  startControlPlane,
  startSite,
  until,
} from "../test/lab/index.js";
import { filesIn } from "../test/operations/files.js";
import { KEPT_CACHES, type KeptCache, openOffline, type Question } from "../test/operations/kept-cache.js";
import { warmPod } from "../test/operations/setup.js";
import { move, openShop, readiness } from "../test/overlay/rig.js";

const file = join(KEPT_CACHES, `${VERSION}.json.gz`);
if (existsSync(file)) throw new Error(`${file} exists, and a kept cache is never written again`);

const cp = await startControlPlane();
const { admin } = cp;
await admin.applyFile(new URL("../deploy/hub-rbac.yaml", import.meta.url));
await admin.create(crd("example.com", { kind: "Widget", plural: "widgets" }));
await until(() =>
  admin.create({ apiVersion: "example.com/v1", kind: "Widget", metadata: { name: "one", namespace: "default" } }),
);
await admin.apply(
  clusterRoleBinding("reader", "cluster-admin", [{ kind: "ServiceAccount", name: "default", namespace: "default" }]),
);
const site = await startSite(cp);
const { hub, nodeName } = site;
const shop = await openShop(cp);
await shop.addPod("web", nodeName, ["10.1.0.5"]);
await shop.addService("web");
await shop.reconcile("web", ["web"]);
await admin.create({
  apiVersion: "coordination.k8s.io/v1",
  kind: "Lease",
  metadata: { name: nodeName, namespace: "kube-node-lease" },
});
const { name, paths, token } = await warmPod(cp, site);

const asPod = { authorization: `Bearer ${token}`, "user-agent": "agent" };
const get = (path: string, headers: Question["headers"]): Question => ({ method: "GET", path, headers });
const post = (path: string, body: object): Question => ({ method: "POST", path, headers: AS_KUBELET, body });
const review = { user: "admin", resourceAttributes: { verb: "get", resource: "nodes", subresource: "proxy" } };
const questions = [
  ...Object.values(paths).flatMap((path) => [get(path, KUBELET_HEADERS), get(path, AS_KUBELET)]),
  ...["/version", "/api", "/api/v1/services", `/api/v1/nodes/${nodeName}`, leaseOf(nodeName)].map((path) =>
    get(path, KUBELET_HEADERS),
  ),
  ...[shop.slices, shop.endpoints, "/apis/example.com/v1/widgets", `${paths.configMap}-absent`].map((path) =>
    get(path, asPod),
  ),
  get("/api/v1/namespaces", { ...asPod, accept: "application/json;as=Table;g=meta.k8s.io;v=v1" }),
  get("/api/v1/serviceaccounts", {
    ...asPod,
    accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
  }),
  post(
    "/api/v1/namespaces/default/serviceaccounts/default/token",
    tokenRequest(await admin.get(`/api/v1/namespaces/default/pods/${name}`)),
  ),
  post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {
    apiVersion: "authorization.k8s.io/v1",
    kind: "SubjectAccessReview",
    spec: review,
  }),
];
const online: number[] = [];
for (const { method, path, ...options } of questions) online.push((await hub.request(method, path, options)).status);
await hub.request("GET", shop.pathOf("web"), { headers: KUBELET_HEADERS });
await hub.watch(`${shop.slices}?resourceVersion=0`, { headers: asPod });

await site.goOffline();
await hub.request("POST", "/api/v1/namespaces/default/events", { headers: AS_KUBELET, body: event(nodeName, "Kept") });
await hub.request("PATCH", `${shop.pathOf("web")}/status`, {
  headers: { ...KUBELET_HEADERS, "content-type": "application/strategic-merge-patch+json" },
  body: {
    metadata: { uid: shop.uids.get("web") },
    status: { ...move(["10.1.0.5"], ["10.1.0.9"]), ...readiness(true) },
  },
});
await hub.stop();
await site.stop();
await cp.stop();

// Or the overlay would answer in one way until this machine reboots, and in another ever after.
const { essential } = diskStores(hub.cacheDir);
await essential.open();
await essential.acceptWrites();
await essential.write([{ key: "r/overlay-v1/boot" }]);
await essential.close();

/** Receipts name the boot that wrote them, and every later reader is in another. */
function fromAnotherBoot(receipts: Buffer): Buffer {
  const head = receipts.toString("latin1", 9, receipts.indexOf("\n")).replace(bootId(), bootId().replace(/\w/g, "0"));
  receipts.write(`${crc32(head).toString(16).padStart(8, "0")}\t${head}`);
  return receipts;
}

function files(): Record<string, string> {
  const cache = filesIn(hub.cacheDir).filter((path) => !basename(path).startsWith("LOG"));
  const read = (path: string) =>
    path.endsWith(".receipts") ? fromAnotherBoot(readFileSync(path)) : readFileSync(path);
  const all = [...cache, join(hub.rootDir, "failed-keys.json")];
  return Object.fromEntries(all.map((path) => [relative(dirname(hub.cacheDir), path), read(path).toString("base64")]));
}

const plain = { files: files() };
const [keyPath, keyFile] = [join(scratchDir("key"), "key"), `${randomBytes(32).toString("base64")}\n`];
writeFileSync(keyPath, keyFile);
await mustRun(process.execPath, [
  EDGEHUB,
  "cache",
  "rekey",
  "--disk-cache-path",
  hub.cacheDir,
  "--cache-key-file",
  keyPath,
]);

const opened = await openOffline(nodeName, plain, questions);
const statuses = opened.answers.map(({ status }) => status);
deepStrictEqual([statuses, statuses.filter((status) => status >= 400)], [online, [404]]);
deepStrictEqual([opened.verified.sound, opened.problems, opened.waitingEvents], [true, [], 1]);
deepStrictEqual(JSON.stringify(opened.answers.find(({ path }) => path === shop.slices)).includes("10.1.0.9"), true);
const kept: KeptCache = { nodeName, forms: { plain, encrypted: { files: files(), keyFile } }, questions, opened };
writeFileSync(file, gzipSync(JSON.stringify(kept), { level: 9 }));
console.log(`Kept ${opened.verified.views} views and ${opened.verified.records} other records in ${file}`);
