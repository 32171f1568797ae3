import { readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { MAX_VIEWS } from "../../../src/cache/views/eviction.js";
import { LIMITS } from "../../../src/proxy/limits/limits.js";
import { event, names } from "../../hub/kubelet-requests.js";
import { useCloud } from "../../hub/setup.js";
import { configMap, crd, namespace, type Site, startSite, until } from "../../lab/index.js";
import { Greedy, statuses } from "./greedy.js";

const MAPS = "/api/v1/namespaces/default/configmaps";
const EVENTS = "/api/v1/namespaces/default/events";
const REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews";
const MIB = 1024 * 1024;

const cloud = useCloud();
let site: Site;
beforeAll(async () => {
  site = await startSite(cloud.cp, { args: ["--max-caller-memory", "4Mi"] });
  await cloud.cp.admin.applyFile(new URL("../../../deploy/hub-rbac.yaml", import.meta.url));
  await cloud.allowAll(`system:node:${site.nodeName}`);
});
afterAll(() => site?.stop());

function asNode(context): Greedy {
  const client = new Greedy({ port: site.hub.ports.proxy });
  context.onTestFinished(() => client.leave());
  return client;
}

/** A pod that may do everything, with an identity of its own. */
async function newPod(context, account: string) {
  const token = await cloud.cp.serviceAccountToken("default", account);
  await cloud.allowAll(`system:serviceaccount:default:${account}`);
  const client = site.hub.withHeaders({ authorization: `Bearer ${token}` });
  expect((await client.request("GET", "/version")).status).toBe(200);
  const greedy = new Greedy({ port: site.hub.ports.proxy, token });
  context.onTestFinished(() => greedy.leave());
  return { client, greedy };
}

const hits = (limit: string) => site.hub.metric("edgehub_limit_hits_total", { limit });

async function expectOthersServed(context): Promise<void> {
  const { client } = await newPod(context, "modest");
  for (const other of [client, site.hub.withHeaders({ "user-agent": "kubelet/v1.34.3" })]) {
    expect((await other.request("GET", MAPS)).status).toBe(200);
    const watch = await other.watch(MAPS);
    expect(watch.status).toBe(200);
    watch.close();
  }
}

test("a body over 3 MiB gets 413 before it is sent, and costs the link nothing", async (context) => {
  const client = asNode(context);
  const before = site.link.bytesUp;
  const head = client.head(MAPS, "POST", `Content-Type: application/json\r\nContent-Length: ${3 * MIB + 1}\r\n`);
  expect(await client.send(head)).toMatchObject({ status: 413, text: expect.stringContaining("limit is 3145728") });
  const whole = await site.hub.request("POST", MAPS, { body: Buffer.alloc(4 * MIB, " ") });
  expect(whole.json).toMatchObject({ kind: "Status", code: 413, reason: "RequestEntityTooLarge" });
  expect(site.link.bytesUp - before).toBeLessThan(MIB / 10);
});

test.for([EVENTS, MAPS])("a body of unstated length gets 413 too, at %s", async (path, context) => {
  const client = asNode(context);
  const head = client.head(path, "POST", "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n");
  const reply = await client.send(`${head}400000\r\n${" ".repeat(4 * MIB)}\r\n0\r\n\r\n`);
  expect(reply).toMatchObject({ status: 413, text: expect.stringContaining("limit is 3145728") });
});

test("headers up to the limits pass, and past them get a 431 that names them", async () => {
  const lines = (count) => Object.fromEntries(Array.from({ length: count }, (_, index) => [`x-${index}`, "1"]));
  for (const headers of [{ "x-long": "x".repeat(31_000) }, lines(900)])
    expect((await site.hub.request("GET", MAPS, { headers })).status).toBe(200);
  const over = [
    [MAPS, { "x-long": "x".repeat(200_000) }],
    [MAPS, lines(1_500)],
    [`${MAPS}?labelSelector=${"x".repeat(33_000)}`, {}],
  ] as const;
  for (const [path, headers] of over) {
    const { status, json } = await site.hub.request("GET", path, { headers });
    expect([status, json.message]).toEqual([431, expect.stringContaining("32768 bytes in 1000 lines")]);
  }
});

test("a body that the hub reads may be 100 levels deep, and brackets in its strings are no levels", async () => {
  const post = (levels: number) => {
    const body = JSON.stringify({ ...event(site.nodeName, "Deep"), message: `\\"${"[".repeat(500)}`, extra: "HERE" });
    return site.hub.request("POST", EVENTS, { body: body.replace('"HERE"', "[".repeat(levels) + "]".repeat(levels)) });
  };
  expect((await post(99)).status).toBe(201);
  for (const levels of [100, 500_000])
    expect((await post(levels)).json).toMatchObject({ code: 413, message: expect.stringContaining("100 levels") });
});

test("what is not HTTP gets a 400 with a Status, and a long pipeline is cut off", async (context) => {
  const client = asNode(context);
  expect(await client.send("hello\r\n\r\n")).toMatchObject({ status: 400, text: expect.stringContaining('"Status"') });
  const pipeline = async (count: number) => {
    const socket = await client.connect();
    let text = "";
    socket.on("data", (chunk) => (text += chunk)).write(client.head("/version").repeat(count));
    const answered = () => text.split("HTTP/1.1 200").length - 1;
    await until(() => socket.destroyed || answered() === count, "the answers, or the end");
    return answered();
  };
  expect(await pipeline(LIMITS.pipelined + 1)).toBe(LIMITS.pipelined + 1);
  expect(await pipeline(100)).toBeLessThan(100);
  expect(await hits("pipelined")).toBe(1);
});

test("the largest and the deepest object that the cloud takes are kept, and served offline", async () => {
  const things = "/apis/limits.example.com/v1/namespaces/default/things";
  await cloud.cp.admin.createCrd(crd("limits.example.com", { kind: "Thing", plural: "things" }));
  const specs = { deep: `${'{"a":'.repeat(3_000)}1${"}".repeat(3_000)}`, large: `{"a":"${"x".repeat(1_500_000)}"}` };
  for (const [name, spec] of Object.entries(specs)) {
    const body = `{"apiVersion":"limits.example.com/v1","kind":"Thing","metadata":{"name":"${name}"},"spec":${spec}}`;
    expect((await site.hub.request("POST", things, { body })).status).toBe(201);
  }
  expect((await site.hub.request("GET", things)).status).toBe(200);
  await site.goOffline();
  const { text } = await site.hub.request("GET", things);
  await site.goOnline();
  expect(Object.values(specs).map((spec) => text.includes(spec))).toEqual([true, true]);
});

test("a watch too many gets a 429 that names the limit, others are served, and closing gives room back", async (context) => {
  const { client, greedy } = await newPod(context, "watcher");
  const replies = await greedy.hoard(LIMITS.watches.each + 20, () => `${MAPS}?watch=true&resourceVersion=0`);
  expect(statuses(replies)).toEqual({ 200: LIMITS.watches.each, 429: 20 });
  expect(replies.find(({ status }) => status === 429)?.text).toMatch(/retry-after: 1\r.*1024 open watches for one/is);
  expect((await client.request("GET", MAPS)).status).toBe(200);
  await expectOthersServed(context);
  greedy.leave();
  await until(async () => (await greedy.send(greedy.head(`${MAPS}?watch=true`))).status === 200, "room for a watch");
});

test("a request too many gets a 429 at once, whatever the pod calls itself", async (context) => {
  const { client, greedy } = await newPod(context, "uploader");
  const unfinished = greedy.head(REVIEWS, "POST", "Content-Type: application/json\r\nContent-Length: 2\r\n");
  await greedy.sendDeaf(LIMITS.requests.each + 1, unfinished, "{");
  await until(() => hits("requests"), "the limit to be met");
  const { json } = await client.request("GET", MAPS, { headers: { "user-agent": "kubelet/v1.34.3" } });
  expect(json).toMatchObject({ code: 429, message: expect.stringContaining("512 requests under way") });
  await expectOthersServed(context);
  greedy.leave();
  await until(async () => (await client.request("GET", MAPS)).status === 200, "room for a request");
});

test("a connection too many gets a 429, and silent ones make way for new ones", async (context) => {
  const { greedy } = await newPod(context, "connector");
  const replies = await greedy.hoard(LIMITS.connections.each + 20, () => "/version");
  expect(statuses(replies)).toEqual({ 200: LIMITS.connections.each, 429: 20 });
  expect(replies.find(({ status }) => status === 429)?.text).toContain("1536 connections for one identity");
  await greedy.sendDeaf(LIMITS.unauthenticated.idle + 50);
  await until(
    () => greedy.connections === LIMITS.connections.each + LIMITS.unauthenticated.idle,
    "the oldest to close",
  );
  await expectOthersServed(context);
});

test("a list over a pod's memory gets a 413 that names the cure, and the cure works", async (context) => {
  const path = "/api/v1/namespaces/bulky/configmaps";
  await cloud.cp.admin.create(namespace("bulky"));
  for (let index = 0; index < 6; index++)
    await cloud.cp.admin.create(configMap(`m${index}`, { text: "x".repeat(900_000) }, { namespace: "bulky" }));
  const { client } = await newPod(context, "reader");
  for (const query of ["", "?resourceVersion=0", "?watch=true"]) {
    const { json } = await client.request("GET", path + query);
    expect(json, query).toMatchObject({ code: 413, message: expect.stringMatching(/4194304 bytes.*ask for pages/) });
  }
  const paged: string[] = [];
  for (let next = ""; next !== undefined; ) {
    const page = await client.request("GET", `${path}?limit=1&continue=${next}`);
    expect(page.status, page.status === 200 ? "" : page.text).toBe(200);
    paged.push(...names(page));
    next = page.json.metadata.continue;
  }
  expect(paged).toHaveLength(6);
  expect(names(await site.hub.request("GET", path)), "the node has no such limit").toEqual(paged);
});

test("a pod's downloads on a narrow link leave room for kubelet's requests to the cloud", async (context) => {
  const { greedy } = await newPod(context, "downloader");
  await cloud.cp.admin.create(configMap("download", { text: "x".repeat(900_000) }));
  site.link.slow({ bytesPerSecond: 100_000, delayMs: 50 });
  context.onTestFinished(() => site.link.restore());
  const before = site.link.bytesDown;
  await greedy.sendDeaf(20, greedy.head(`${MAPS}/download?unknown=1`));
  await until(() => site.link.bytesDown - before > 100_000, "the link to be full");
  const kubelet = site.hub.withHeaders({ "user-agent": "kubelet/v1.34.3" });
  const answer = await kubelet.request("GET", `/api/v1/nodes/${site.nodeName}`, { timeoutMs: 10_000 });
  expect([answer.status, answer.headers["x-edgehub-source"]]).toEqual([200, "cloud"]);
});

test("docs/reference/limits.md states every number", () => {
  const text = readFileSync(new URL("../../../docs/reference/limits.md", import.meta.url), "utf8");
  const numbers = (value) => (typeof value === "number" ? [value] : Object.values(value).flatMap(numbers));
  for (const [name, value] of Object.entries({ ...LIMITS, MAX_VIEWS })) {
    for (const number of numbers(value)) {
      const [unit, size] = number >= MIB ? ["MiB", MIB] : ["KiB", 1024];
      const spelt = name.endsWith("Bytes") ? `${number / size} ${unit}` : number.toLocaleString("en");
      expect(text, name).toMatch(RegExp(`(?<![\\d,])${spelt}(?![\\d]|,\\d)`));
    }
  }
});
