/** The same requests go to the API server's Leases and to a site's, and must get the same answers. */
import { afterAll, beforeAll, expect, test } from "vitest";
import WebSocket from "ws";
import { useCloud } from "../hub/setup.js";
import {
  type Client,
  type Json,
  kubectl,
  namespace,
  PROTOBUF,
  type Site,
  serviceAccount,
  startSite,
  until,
} from "../lab/index.js";
import { KeptAlive } from "./kept-alive.js";
import { essenceOf, eventOf, meaningOf, objectIn } from "./meaning.js";
import {
  collectionReads,
  deleteOptionsInProtobuf,
  LISTED,
  objectRows,
  type Request,
  type Row,
  SPEC,
} from "./requests.js";
import { inProtobuf, lease, leasePath, MERGE, outcomeOf, untilOutcome } from "./setup.js";

const cloud = useCloud({ apiServerArgs: ["--feature-gates=WatchList=true"] });
const NAMESPACES = ["objects", "lists", "changes", "kubectl", "limits"];
const AT_ONCE = 16;
const ENCODINGS = ["json", "protobuf"];
const rowsIn = (encoding: string) => objectRows().filter(({ isJsonOnly }) => encoding === "json" || !isJsonOnly);

let site: Site;
let admin: KeptAlive;
let hub: KeptAlive;
const serverResults: Record<string, Json[][]> = {};
beforeAll(async () => {
  const args = ["--single-node-site", `--site-leases=${NAMESPACES.map((name) => `${name}/*`)}`];
  site = await startSite(cloud.cp, { args });
  [admin, hub] = [cloud.cp.admin, site.hub].map(({ target }) => new KeptAlive(target));
  for (const name of NAMESPACES) await cloud.cp.admin.create(namespace(name));
  await cloud.allowAll(`system:node:${site.nodeName}`);
  // The site's home opens meanwhile.
  for (const encoding of ENCODINGS) serverResults[encoding] = await playAll(admin, encoding);
  await untilOutcome(hub, leasePath("objects", "none"), "404 site");
});
afterAll(() => Promise.all([admin?.close(), hub?.close(), site?.stop()]));

/** Runs `work` on the server and on the site. A node may not write the server's Leases, so an administrator does. */
async function expectSame(title: string, work: (client: Client) => Promise<Json>): Promise<Json> {
  const [server, own] = await Promise.all([work(admin), work(hub)]);
  expect.soft(own, title).toEqual(server);
  return server;
}

async function inTurns<Each>(all: Each[], atOnce: number, check: (each: Each, index: number) => Promise<void>) {
  const waiting = all.entries();
  const work = async () => {
    for (const [index, each] of waiting) await check(each, index);
  };
  await Promise.all(Array.from({ length: atOnce }, work));
}

function send(client: Client, name: string, { method, path = "", headers, body }: Request, isProtobuf: boolean) {
  const full = path.startsWith("/apis") ? path : leasePath("objects", method === "POST" ? "" : name) + path;
  const isConverted = isProtobuf && typeof body === "object";
  return client.request(method, full, {
    headers: { ...(isProtobuf && { accept: PROTOBUF }), ...(isConverted && { "content-type": PROTOBUF }), ...headers },
    body: isConverted ? (method === "DELETE" ? deleteOptionsInProtobuf : inProtobuf)(body) : body,
  });
}

/** Each step's answer, and what it left behind. */
async function play(client: Client, { given, steps }: Row, name: string, isProtobuf: boolean): Promise<Json[]> {
  const path = leasePath("objects", name);
  let held = lease(name, SPEC, given === "absent" ? {} : given?.metadata);
  if (given !== "absent") held = (await client.request("POST", leasePath("objects"), { body: held })).json;
  const results = [];
  for (const step of steps) {
    // The server would keep a field manager for each step, and the site keeps none.
    const answer = await send(
      client,
      name,
      step({ ...held, metadata: { ...held.metadata, managedFields: undefined } }),
      isProtobuf,
    );
    if (client === hub) expect.soft(answer.headers["x-edgehub-source"]).not.toBe("cloud");
    const after = await client.request("GET", path);
    const hasNewVersion = after.json.metadata.resourceVersion !== held.metadata.resourceVersion;
    results.push({ ...meaningOf(answer), hasNewVersion, after: essenceOf(after.json) });
    if (after.status === 200) held = after.json;
  }
  // A namespace of the site holds fewer Leases than there are rows.
  if (client === hub) {
    if (held.metadata.finalizers)
      await client.request("PATCH", path, { headers: MERGE, body: { metadata: { finalizers: null } } });
    await client.request("DELETE", path);
  }
  return results;
}

async function playAll(client: Client, encoding: string): Promise<Json[][]> {
  const results = [];
  await inTurns(rowsIn(encoding), AT_ONCE, async (row, index) => {
    results[index] = await play(client, row, `${encoding}-${index}`, encoding === "protobuf");
  });
  return results;
}

test.each(ENCODINGS)("requests for one Lease get the server's answers, in %s", async (encoding) => {
  const [server, own] = [serverResults[encoding], await playAll(hub, encoding)];
  for (const [index, { title }] of rowsIn(encoding).entries()) expect.soft(own[index], title).toEqual(server[index]);
  const statuses = server.flat().map(({ status }) => status);
  expect(statuses).toEqual(expect.arrayContaining([200, 201, 400, 404, 409, 415, 422, 500]));
});

test("lists and watches get the server's answers", async () => {
  const versions = new Map<Client, string>();
  await expectSame("the Leases are created", async (client) => {
    for (const [name, labels] of Object.entries(LISTED).reverse())
      await client.request("POST", leasePath("lists"), { body: lease(name, SPEC, { labels }) });
    const { json } = await client.request("GET", leasePath("lists"));
    versions.set(client, json.metadata.resourceVersion);
    // The server's watch cache has then caught up.
    await client.request("GET", `${leasePath("lists", "a")}?resourceVersion=${json.items[0].metadata.resourceVersion}`);
    return json.items.length;
  });
  await inTurns(collectionReads(), 64, async ({ path, headers }) => {
    // With streaming lists on an etcd that cannot report progress, the server fails a watch that names no version.
    const isWatch = path.includes("watch");
    const full = isWatch && !path.includes("resourceVersion") ? `${path}&resourceVersion=0` : path;
    await expectSame(`${full} ${headers?.accept}`, async (client) =>
      meaningOf(await client.request("GET", full.replace("VERSION", versions.get(client)), { headers }), isWatch),
    );
  });
});

// The lab's etcd cannot report progress, so its API server streams no list to compare with.
test.each(["application/json", PROTOBUF])(
  "a streaming list ends its first events with a bookmark, in %s",
  async (accept) => {
    const path = `${leasePath("lists")}?watch=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=1`;
    const watches = await Promise.all(
      [true, false].map((send) => hub.watch(`${path}&sendInitialEvents=${send}`, { headers: { accept } })),
    );
    await until(() => watches.every(({ ended }) => ended), "the watches to time out");
    const [streamed, changes] = watches.map(({ events }) =>
      events.map((event) => eventOf(event)?.type ?? "last bookmark"),
    );
    expect(streamed).toEqual([...Object.keys(LISTED).map(() => "ADDED"), "BOOKMARK", "last bookmark"]);
    expect(changes).toEqual(["last bookmark"]);
  },
);

test("watches get the server's events, over HTTP and WebSocket, and deletecollection its answer", async () => {
  const base = leasePath("changes");
  // A request with an `Origin` never acts as the node.
  await cloud.cp.admin.apply(serviceAccount("watcher"));
  await cloud.allowAll("system:serviceaccount:default:watcher");
  const token = await cloud.cp.serviceAccountToken("default", "watcher");
  const seen = await expectSame("the events", async (client) => {
    const label = (name: string, tier: string) =>
      client.request("PATCH", `${base}/${name}`, { headers: MERGE, body: { metadata: { labels: { tier } } } });
    const create = (name: string, tier: string) =>
      client.request("POST", base, { body: lease(name, SPEC, { labels: { tier } }) });
    const from = `${base}?watch=true&resourceVersion=${(await create("old", "gold")).json.metadata.resourceVersion}`;
    const watches = await Promise.all(
      ["", "&labelSelector=tier%3Dgold", "&fieldSelector=metadata.name!%3Dold"].flatMap((query) =>
        ["application/json", PROTOBUF].map((accept) => client.watch(from + query, { headers: { accept } })),
      ),
    );
    const { url, ca } = client.target;
    const headers = { authorization: `Bearer ${token}` };
    const socket = new WebSocket(url.replace("http", "ws") + from, { ca, headers, origin: "http://lab" });
    const messages = [];
    socket.on("message", (data) => messages.push(JSON.parse(String(data))));

    await create("new", "tin");
    await label("new", "gold");
    await label("old", "tin");
    await label("old", "lead");
    await label("new", "gold");
    const dryRun = await client.request("DELETE", `${base}?dryRun=All`);
    const deleted = await client.request("DELETE", `${base}?labelSelector=tier%3Dgold`, {
      headers: { accept: PROTOBUF },
    });
    await create("last", "gold");
    watches.push(await client.watch(from));
    const streams = [...watches.map(({ events }) => events), messages];
    const hasLast = (events: Json[]) => events.some((event) => eventOf(event).object.metadata.name === "last");
    await until(() => streams.every(hasLast), "the last event of each watch");
    for (const each of [...watches, socket]) each.close();
    const left = objectIn(await client.request("GET", base));
    return {
      events: streams.map((events) => events.map(eventOf)),
      answers: [dryRun, deleted].map((each) => meaningOf(each)),
      left: essenceOf(left),
    };
  });
  expect(seen.events[2].map(({ type, object }) => `${type} ${object.metadata.name}`)).toEqual([
    "ADDED new",
    "DELETED old",
    "DELETED new",
    "ADDED last",
  ]);
});

test("kubectl applies, prints and deletes a site Lease, and is told that server-side apply is refused", async () => {
  const run = (args: string, input?: Json) =>
    kubectl(site.hub.kubeconfig, ["-n", "kubectl", ...args.split(" ")], { input: input && JSON.stringify(input) });
  expect((await run("apply --validate=false -f -", lease("printed", SPEC))).stdout).toContain("printed created");
  expect((await run("apply --validate=false -f -", lease("printed", { holderIdentity: "b" }))).stdout).toContain(
    "printed configured",
  );
  expect((await run("get leases")).stdout).toMatch(/^NAME +HOLDER +AGE\nprinted +b +\d+s\n$/);
  const applied = await hub.request("PATCH", `${leasePath("kubectl", "printed")}?fieldManager=me`, {
    headers: { "content-type": "application/apply-patch+yaml" },
    body: lease("printed"),
  });
  expect([outcomeOf(applied), applied.json.message]).toEqual([
    "415 site",
    expect.stringContaining("server-side apply"),
  ]);
  expect((await run("delete lease printed")).stdout).toContain("deleted");
});

test("of racing writers one wins each version, and no patch is lost", async () => {
  const path = leasePath("kubectl", "raced");
  const race = async (request: (index: number) => Promise<Json>) =>
    (await Promise.all([0, 1, 2, 3, 4, 5].map(request))).map(({ status }) => status).sort();
  expect(await race(() => hub.request("POST", leasePath("kubectl"), { body: lease("raced") }))).toEqual([
    201, 409, 409, 409, 409, 409,
  ]);
  const { json: held } = await hub.request("GET", path);
  expect(
    await race((index) =>
      hub.request("PUT", path, {
        body: { ...held, spec: { holderIdentity: `h${index}`, leaseDurationSeconds: 5 } },
      }),
    ),
  ).toEqual([200, 409, 409, 409, 409, 409]);
  await race((index) =>
    hub.request("PATCH", path, { headers: MERGE, body: { metadata: { labels: { [`l${index}`]: "" } } } }),
  );
  expect(Object.keys((await hub.request("GET", path)).json.metadata.labels)).toHaveLength(6);
});

test("the size and the number of site Leases are bounded", async () => {
  const create = (name: string, metadata = {}) =>
    hub.request("POST", leasePath("limits"), { body: lease(name, {}, metadata) });
  expect(outcomeOf(await create("large", { annotations: { a: "x".repeat(16 * 1024) } }))).toBe("413 site");
  await inTurns(Array.from({ length: 256 }), AT_ONCE, async (_, index) =>
    expect((await create(`l${index}`)).status).toBe(201),
  );
  expect((await create("more")).json).toMatchObject({ code: 403, message: expect.stringContaining("at most 256") });
  await hub.request("DELETE", leasePath("limits", "l0"));
  expect((await create("more")).status).toBe(201);
});
