import { afterAll, beforeAll, expect, test } from "vitest";
import { useCloud } from "../../hub/setup.js";
import { type Site, startSite, until } from "../../lab/index.js";
import { meaningOf } from "./meaning.js";
import { arrange, BEYOND_DOUBLES, reads, writes } from "./requests.js";

// With streaming lists on an etcd that cannot report progress, the server fails a watch that names no version.
const cloud = useCloud({ apiServerArgs: ["--feature-gates=WatchList=false"] });
/** Watches and reads from the future each take seconds, so rows go several at a time. */
const AT_ONCE = 48;
const OPENAPI = "/openapi/v3/apis/apps/v1";

let site: Site;
let table: ReturnType<typeof reads>;
beforeAll(async () => {
  site = await startSite(cloud.cp);
  await cloud.allowAll(`system:node:${site.nodeName}`);
  table = reads(await arrange(cloud.cp.admin));
  await until(async () => (await site.direct.request("GET", "/openapi/v2")).text.includes("MouseCatalog"));
});
afterAll(() => site?.stop());

const send = (client, { method, path, body, headers }) =>
  client.request(method, path, { body, headers: { "user-agent": "differential/1", ...headers } });
const labelOf = ({ method, path, headers }) => `${method} ${path} ${JSON.stringify(headers ?? {})}`;

async function forEachRow(rows, check) {
  const waiting = rows.values();
  const work = async () => {
    for (const row of waiting) await check(row);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
}

test.each(["with an empty cache", "with a warm one"])("online, every read gets the server's answer, %s", async () => {
  const compare = async (row) => {
    const [direct, proxied] = await Promise.all([send(site.direct, row), send(site.hub, row)]);
    expect.soft(meaningOf(proxied, row), labelOf(row)).toEqual(meaningOf(direct, row));
    expect.soft(proxied.headers["x-edgehub-source"], labelOf(row)).toMatch(/^(cloud|cache)$/);
    expect.soft(proxied.headers.warning, labelOf(row)).toBe(direct.headers.warning);
    if (!row.headers["accept-encoding"]) expect.soft(proxied.headers["content-encoding"], labelOf(row)).toBeUndefined();
    if (row.offline === "kept") expect.soft([200, 404], labelOf(row)).toContain(direct.status);
  };
  await site.byPreferredWay(() => forEachRow(table, compare));
});

test("online, every write gets the server's answer", async () => {
  const outcomes = async (client) => {
    const all = [];
    for (const row of writes()) {
      const answer = await send(client, row);
      all.push({ row: labelOf(row), warning: answer.headers.warning, ...meaningOf(answer, row) });
    }
    return all;
  };
  const direct = await outcomes(site.direct);
  expect(await site.byPreferredWay(() => outcomes(site.hub))).toEqual(direct);
  expect(direct.map(({ status }) => status)).toEqual(expect.arrayContaining([200, 201, 400, 404, 405, 409, 415, 422]));
});

async function expectEtagToWork() {
  const { etag } = (await site.direct.request("GET", OPENAPI)).headers;
  const ask = async (tag) => {
    const { status, headers, body } = await site.hub.request("GET", OPENAPI, { headers: { "if-none-match": tag } });
    return [status, headers.etag, body.length > 0];
  };
  expect([await ask(etag), await ask('"other"')]).toEqual([
    [304, etag, false],
    [200, etag, true],
  ]);
}

test("online, OpenAPI keeps its ETag", () => site.byPreferredWay(expectEtagToWork));

test("offline after a restart, what was read is the same, and the rest is a 503, or a 400 if malformed", async () => {
  // The writes have changed what the cluster-wide lists hold.
  await forEachRow(
    table.filter(({ path }) => !path.includes("/namespaces/")),
    (row) => send(site.hub, row),
  );
  await site.goOffline();
  await site.hub.restart();
  await forEachRow([...table, ...writes()], async (row) => {
    const label = labelOf(row);
    const asksServer = row.offline === "kept" || row.offline === "either";
    const [proxied, direct] = await Promise.all([send(site.hub, row), asksServer && send(site.direct, row)]);
    if (row.offline === "kept" || (row.offline === "either" && proxied.status !== 503)) {
      expect.soft(meaningOf(proxied, row), label).toEqual(meaningOf(direct, row));
      expect.soft(proxied.headers, label).toMatchObject({ "x-edgehub-source": "cache", warning: expect.any(String) });
    } else {
      const code = row.offline === "malformed" ? 400 : 503;
      expect.soft(proxied.status, label).toBe(code);
      if (row.method !== "HEAD") expect.soft(proxied.json, label).toMatchObject({ kind: "Status", code });
    }
  });
});

test("offline, OpenAPI keeps its ETag", expectEtagToWork);

test("F14: offline, lists have the server's own kinds, and 64-bit integers are exact", async () => {
  const list = (plural) => site.hub.request("GET", `/apis/edge.example.com/v1/${plural}`);
  const lists = await Promise.all(["mice", "gateways", "devices"].map(list));
  expect(lists.map(({ json }) => json.kind)).toEqual(["MouseCatalog", "GatewayList", "DeviceList"]);
  expect(lists[0].text).toContain(`"serial":${BEYOND_DOUBLES}`);
});
