import { deepStrictEqual } from "node:assert";
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { AS_KUBELET, event, leaseOf, tokenRequest } from "../hub/kubelet-requests.js";
import {
  type ControlPlane,
  clusterRoleBinding,
  crd,
  KUBELET_HEADERS,
  scratchDir,
  startSite,
  until,
} from "../lab/index.js";
import { warmPod } from "../operations/setup.js";
import { move, openShop, readiness } from "../overlay/rig.js";
import { type Build, WITHOUT_BOOT_ID } from "./build.js";
import { type KeptCache, openOffline, type Question } from "./cache.js";
import { pack } from "./fixtures.js";

/** Has the build fill a cache with each kind of view and record, and then encrypt it. */
export async function writeCache(build: Build, cp: ControlPlane): Promise<KeptCache> {
  const { admin } = cp;
  await admin.create(crd("example.com", { kind: "Widget", plural: "widgets" }));
  await until(() =>
    admin.create({ apiVersion: "example.com/v1", kind: "Widget", metadata: { name: "one", namespace: "default" } }),
  );
  await admin.apply(
    clusterRoleBinding("reader", "cluster-admin", [{ kind: "ServiceAccount", name: "default", namespace: "default" }]),
  );
  const site = await startSite(cp, { command: build.main, env: WITHOUT_BOOT_ID });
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
  await hub.request("POST", "/api/v1/namespaces/default/events", {
    headers: AS_KUBELET,
    body: event(nodeName, "Kept"),
  });
  await hub.request("PATCH", `${shop.pathOf("web")}/status`, {
    headers: { ...KUBELET_HEADERS, "content-type": "application/strategic-merge-patch+json" },
    body: {
      metadata: { uid: shop.uids.get("web") },
      status: { ...move(["10.1.0.5"], ["10.1.0.9"]), ...readiness(true) },
    },
  });
  await hub.stop();
  await site.stop();

  const isCache = ([path]: string[]) => path.startsWith("cache/") || path === "root/failed-keys.json";
  const files = () => Object.fromEntries(Object.entries(pack(dirname(hub.cacheDir))).filter(isCache));
  const plain = { files: files() };
  const [keyPath, keyFile] = [join(scratchDir("key"), "key"), `${randomBytes(32).toString("base64")}\n`];
  writeFileSync(keyPath, keyFile);
  await build.run("cache", "rekey", "--disk-cache-path", hub.cacheDir, "--cache-key-file", keyPath);

  const opened = await openOffline(build, nodeName, plain, questions);
  const statuses = opened.answers.map(({ status }) => status);
  deepStrictEqual([statuses, statuses.filter((status) => status >= 400)], [online, [404]]);
  deepStrictEqual([opened.verified.sound, opened.problems, opened.waitingEvents], [true, [], 1]);
  deepStrictEqual(JSON.stringify(opened.answers.find(({ path }) => path === shop.slices)).includes("10.1.0.9"), true);
  return { nodeName, forms: { plain, encrypted: { files: files(), keyFile } }, questions, opened };
}
