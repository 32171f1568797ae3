import fc from "fast-check";
import { Client as Connection } from "undici";
import { expect, test } from "vitest";
import { parseDuration } from "../../src/base/config/duration.js";
import { matcherFor } from "../../src/kube/request/matching.js";
import { queryPath } from "../../src/kube/request/query.js";
import { parseRead } from "../../src/kube/request/read.js";
import { parseRequest } from "../../src/kube/request/request.js";
import { useCloud } from "../hub/setup.js";
import { until } from "../lab/index.js";
import { oneOf, runs } from "./fuzz.js";

const cloud = useCloud({ audit: true });

const word = oneOf("namespaces", "namespaces", "pods", "watch", "proxy", "status", "finalize", "log", "a", "b", "v1");
const oddity = oneOf("", ".", "..", "%2F", "%2e", "%77atch", "%6eamespaces", "%C3%A9", "%FF", "%", "a%20b", "a;b", "+");
const root = oneOf("/api/v1", "/api/v1", "/apis/apps/v1", "/apis/apps/v1", "/api", "/apis", "/%61pi/v1", "");
const param = fc.oneof(
  oneOf("", "=", "=1", "=0", "=false", "=False", "=no", "=%30", "=0;a").map((value) => `watch${value}`),
  oneOf("%77atch=1", "Watch=1", "a=%", "limit=1", ""),
);
const urls = fc
  .tuple(root, fc.array(fc.oneof({ arbitrary: word, weight: 9 }, { arbitrary: oddity, weight: 1 }), { maxLength: 6 }))
  .chain(([start, parts]) =>
    fc.array(param, { maxLength: 2 }).map((params) => `${[start, ...parts].join("/") || "/"}?${params.join("&")}`),
  );
const methods = oneOf("GET", "GET", "GET", "POST", "PUT", "PATCH", "DELETE");

test("a request for objects is read as the real server's audit log reads it", async (context) => {
  // It has no rights, so the server reads each request and acts on none.
  const token = await cloud.cp.serviceAccountToken("default", "nobody");
  const connection = new Connection(cloud.cp.url, { connect: { ca: cloud.cp.ca.cert } });
  context.onTestFinished(() => connection.close());
  const samples = fc
    .sample(fc.tuple(methods, urls), runs(1_200))
    .map(([method, url]) => ({ method, url, ours: parseRequest(method, url), id: "" }))
    .filter(({ ours }) => ours.kind === "resource" && ours.verb !== "other");
  expect(samples.length).toBeGreaterThan(400);
  for (const sample of samples) {
    const { method, url: path } = sample;
    const { headers, body } = await connection.request({ method, path, headers: { authorization: `Bearer ${token}` } });
    await body.dump();
    sample.id = headers["audit-id"] as string;
  }
  const audited = await until(() => {
    const events = new Map(cloud.cp.auditLog().map((event) => [event.auditID, event]));
    return events.has(samples.at(-1)?.id) && events;
  }, "the audit log");
  const differences = samples.flatMap(({ method, url, ours, id }) => {
    const { verb, objectRef: about = {} } = audited.get(id) ?? {};
    const theirs = [verb, about.apiGroup, about.apiVersion, about.resource, about.name, about.subresource];
    const mine = [ours.verb, ours.group, ours.version, ours.resource, ours.name, ours.subresource.split("/")[0]];
    // The server counts a Namespace as lying in itself.
    const isNamespace = ours.resource === "namespaces" && !ours.namespace;
    theirs.push(about.namespace);
    mine.push(isNamespace ? ours.name : ours.namespace);
    return theirs.join(" ") === mine.join(" ") ? [] : `${method} ${url}: ${mine} and not ${theirs}`;
  });
  expect(differences.slice(0, 10)).toEqual([]);
});

const noise = fc.string({
  unit: fc.oneof(oneOf(..."ab1,()=!<> \\/%&?.;#", " in "), fc.string({ unit: "binary", maxLength: 1 })),
});
const names = oneOf("labelSelector", "fieldSelector", "resourceVersion", "limit", "timeout", "continue", "watch");
const queries = fc.array(fc.tuple(names, fc.oneof(noise, oneOf("a=b", "a in (b)", "1", "a!=\\,"))), { maxLength: 3 });

test("no URL or Accept header makes a parser throw, and our own spelling of a query reads as that query", () => {
  let respelt = 0;
  const path = fc.oneof(urls, noise, oneOf("/api/v1/pods", "/apis/a/v1/namespaces/b/c"));
  const holds = fc.property(path, queries, fc.option(noise, { nil: undefined, freq: 2 }), (start, params, accept) => {
    const request = parseRequest("GET", `${start.split("?")[0]}?${new URLSearchParams(params)}`);
    const read = request.kind === "resource" ? parseRead(request, accept) : undefined;
    if (read?.verb !== "list") return;
    respelt++;
    const again = parseRequest("GET", queryPath(read.query));
    expect(again.kind === "resource" && parseRead(again, undefined).query, queryPath(read.query)).toEqual(read.query);
  });
  fc.assert(holds, runs(4_000));
  expect(respelt).toBeGreaterThan(100);
});

// Fifteen times the longest URL that is let in: a parser that took quadratic time would not end.
test.each([",", "(", "a", "1", " ", "\\", "a,", "a.", "%", "/", "=", "1."])(
  "half a megabyte of %j is read at once",
  (piece) => {
    const text = piece.repeat(500_000 / piece.length);
    for (const name of ["labelSelector", "fieldSelector", "timeout", "resourceVersion"]) {
      const request = parseRequest("GET", `/api/v1/pods?${name}=${encodeURIComponent(`a in (${text}`)}`);
      expect(parseRead(request, text).verb).toMatch(/^(malformed|unsupported)$/);
    }
    // One part after /apis names a group, unless it is badly encoded. Slashes make empty parts.
    expect(parseRequest("GET", `/apis/${text}`).kind).toBe("%/".includes(piece) ? "malformed" : "document");
    expect(parseDuration(text)).toBeUndefined();
  },
);

test("the hub does not itself test each object against a selector of more than 256 terms and values", () => {
  const matcher = (count: number) => {
    const selector = Array.from({ length: count }, (_, index) => `!a${index}`).join();
    return matcherFor(parseRead(parseRequest("GET", `/api/v1/services?labelSelector=${selector}`), "").query, "json");
  };
  expect([typeof matcher(256), typeof matcher(257)]).toEqual(["function", "undefined"]);
});
