import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import {
  Client,
  type ControlPlane,
  configMap,
  crd,
  KUBELET_HEADERS,
  kubectl,
  type Link,
  startControlPlane,
  startLink,
  until,
} from "./index.js";

const CONFIG_MAPS = "/api/v1/namespaces/default/configmaps";
const briefly = { timeoutMs: 500 };

let cp: ControlPlane;
beforeAll(async () => {
  cp = await startControlPlane({ audit: true });
});
afterAll(() => cp?.stop());

describe("the lab's control plane", () => {
  test("gives a node and an account their own rights, and no more", async () => {
    const node = await cp.nodeClient("edge-1");
    expect((await node.request("GET", "/api/v1/services")).status).toBe(200);
    expect((await node.request("GET", "/api/v1/secrets")).status).toBe(403);
    const account = new Client({ url: cp.url, ca: cp.ca.cert, token: await cp.serviceAccountToken("default", "app") });
    expect((await account.request("GET", "/api/v1/services")).status).toBe(403);
    expect(cp.auditLog().map((event) => event.user.username)).toContain("system:serviceaccount:default:app");
  });

  test("refuses a certificate that has expired", async () => {
    const late = new Client(await cp.nodeTarget("edge-1", cp.url, -60_000));
    expect((await late.request("GET", "/api/v1/services")).status).toBe(401);
  });

  test("serves a custom resource to kubectl", async () => {
    await cp.admin.createCrd(crd("example.com", { kind: "Device", plural: "devices" }));
    await cp.admin.create({ apiVersion: "example.com/v1", kind: "Device", metadata: { name: "till" } });
    expect((await kubectl(cp.kubeconfig, ["get", "devices", "-o", "name"])).stdout).toBe("device.example.com/till\n");
  });

  test("resumes a watch in JSON and protobuf, and answers 410 once history is compacted", async () => {
    const since = `${CONFIG_MAPS}?resourceVersion=${(await cp.admin.create(configMap("first"))).metadata.resourceVersion}`;
    await cp.admin.create(configMap("second"));
    const json = await cp.admin.watch(since);
    const protobuf = await cp.admin.watch(since, { headers: KUBELET_HEADERS });
    await protobuf.waitFor((frame) => frame.includes("second"));
    await json.waitFor((event) => event.type === "ADDED");
    expect(json.changes).toEqual(["ADDED second"]);

    await cp.compactHistory();
    const late = await cp.admin.watch(since);
    await until(() => late.ended);
    expect(late.changes).toEqual(["ERROR 410"]);
  });

  test("goes back to a snapshot, on every API server", async () => {
    const second = await cp.addApiServer();
    await cp.admin.create(configMap("kept"));
    const snapshot = await cp.snapshot();
    await second.admin.create(configMap("lost"));
    await cp.restore(snapshot);
    expect((await second.admin.request("GET", `${CONFIG_MAPS}/kept`)).status).toBe(200);
    expect((await cp.admin.request("GET", `${CONFIG_MAPS}/lost`)).status).toBe(404);
    await second.kill();
  });
});

describe("the lab's link", () => {
  let link: Link;
  let client: Client;
  beforeAll(async () => {
    link = await startLink(cp.port);
    client = new Client({ ...cp.admin.target, url: link.url });
    await cp.admin.create(configMap("big", { text: "x".repeat(600_000) }));
  });
  afterEach(() => link.restore());
  afterAll(() => link.stop());

  test("counts what it carries, and forgets closed connections", async () => {
    expect((await client.request("GET", `${CONFIG_MAPS}/big`)).json.data.text).toHaveLength(600_000);
    expect(link.bytesDown).toBeGreaterThan(600_000);
    expect(link.bytesUp).toBeLessThan(10_000);
    await until(() => link.openConnections === 0);
  });

  test("when cut, breaks open connections and refuses new ones", async () => {
    const watch = await client.watch(CONFIG_MAPS);
    await link.cut();
    await until(() => watch.error);
    await expect(client.request("GET", "/version")).rejects.toThrow("ECONNREFUSED");
  });

  test("as a black hole, delivers nothing until it is restored", async () => {
    const watch = await client.watch(`${CONFIG_MAPS}?fieldSelector=metadata.name=held`);
    await link.blackHole();
    await cp.admin.create(configMap("held"));
    await expect(client.request("GET", "/version", briefly)).rejects.toThrow("no answer");

    await link.restoreNewConnectionsOnly();
    expect((await client.request("GET", "/version")).status).toBe(200);
    expect(watch).toMatchObject({ events: [], ended: false });

    await link.restore();
    await watch.waitFor((event) => event.type === "ADDED");
    watch.close();
    await until(() => link.openConnections === 0);
  });

  test("can stall big answers and pass small ones", async () => {
    link.stallAnswersAbove(4096);
    expect((await client.request("GET", "/version")).status).toBe(200);
    await expect(client.request("GET", `${CONFIG_MAPS}/big`, briefly)).rejects.toThrow();
  });

  test("when slowed, is no faster than its rate", async () => {
    link.slow({ bytesPerSecond: 1_000_000, delayMs: 20 });
    const started = performance.now();
    expect((await client.request("GET", `${CONFIG_MAPS}/big`)).json.data.text).toHaveLength(600_000);
    expect(performance.now() - started).toBeGreaterThan(600);
  });
});
