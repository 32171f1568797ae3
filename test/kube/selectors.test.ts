import fc from "fast-check";
import { Agent, request } from "undici";
import { afterAll, beforeAll, expect, test } from "vitest";
import { codecFor } from "../../src/kube/codec/codecs.js";
import { acceptHeader } from "../../src/kube/codec/representations.js";
import { matcherFor } from "../../src/kube/request/matching.js";
import { queryPath } from "../../src/kube/request/query.js";
import { parseRead } from "../../src/kube/request/read.js";
import { parseRequest } from "../../src/kube/request/request.js";
import { useCloud } from "../hub/setup.js";
import { pod } from "../lab/index.js";

const cloud = useCloud();
const PODS = "/api/v1/pods";
const RUNS = { seed: 3, numRuns: 400 };
const REPRESENTATIONS = ["json", "protobuf"];

const held = {};
/** One connection for all, as a handshake costs more than a request. */
let dispatcher: Agent;
afterAll(() => dispatcher?.close());
beforeAll(async () => {
  const { ca, cert, key } = cloud.cp.admin.target;
  dispatcher = new Agent({ connect: { ca, cert, key } });
  const labelSets = [
    {},
    { a: "" },
    { a: "x", b: "1" },
    { a: "in", b: "10" },
    { in: "x", b: "02" },
    { "e.io/a": "x", b: "x" },
  ];
  for (const [index, labels] of labelSets.entries()) {
    await cloud.cp.admin.create(pod(`p${index}`, { labels, nodeName: [undefined, "x", "y"][index % 3] }));
  }
  for (const representation of REPRESENTATIONS) {
    const { body } = await cloud.cp.admin.request("GET", PODS, {
      headers: { accept: acceptHeader(representation, true) },
    });
    held[representation] = codecFor(representation).listReader().push(body);
  }
});

async function serverSelects(path) {
  const { statusCode, body } = await request(cloud.cp.url + path, { dispatcher });
  const { items } = await body.json();
  return statusCode === 200 ? items.map(({ metadata }) => metadata.name) : statusCode;
}

/** Holds our verdict on a selector against the server's, and returns which it was. */
async function judge(param, text) {
  const path = `${PODS}?${param}=${encodeURIComponent(text)}`;
  const read = parseRead(parseRequest("GET", path), undefined);
  const theirs = await serverSelects(path);
  if (read.verb === "malformed") {
    expect(theirs, text).toBe(400);
    return "refused";
  }
  if (read.verb === "unsupported" || !matcherFor(read.query, "json")) return "left to the server";
  for (const representation of REPRESENTATIONS) {
    expect(
      held[representation].filter(matcherFor(read.query, representation)).map(({ name }) => name),
      text,
    ).toEqual(theirs);
  }
  expect(await serverSelects(queryPath(read.query)), `our spelling of ${text}`).toEqual(theirs);
  return theirs.length > 0 ? "some" : "none";
}

const oneOf = (...texts) => fc.constantFrom(...texts);
const joined = (...parts) => fc.tuple(...parts).map((texts) => texts.join(""));
const several = (part, separator, maxLength) => fc.array(part, { maxLength }).map((texts) => texts.join(separator));

/** Well-formed selectors, the same with one piece put in anywhere, and mere heaps of pieces. */
async function expectAgreement(param, term, piece, examples) {
  const sound = several(term, ",", 3);
  const spoilt = fc
    .tuple(sound, fc.nat(30), piece)
    .map(([text, at, extra]) => text.slice(0, at) + extra + text.slice(at));
  const verdicts = [];
  const agrees = fc.asyncProperty(fc.oneof(sound, spoilt, several(piece, "", 6)), async (text) => {
    verdicts.push(await judge(param, text));
  });
  await fc.assert(agrees, { ...RUNS, examples: examples.map((text) => [text]) });
  for (const verdict of ["refused", "some", "none"]) {
    expect(verdicts.filter((each) => each === verdict).length, verdict).toBeGreaterThan(RUNS.numRuns / 20);
  }
}

test("label selectors are refused, matched and respelt as the real server judges them", async () => {
  const key = oneOf("a", "b", "in", "notin", "e.io/a", "c");
  const value = oneOf("", "x", "in", "1", "2", "10");
  const space = oneOf("", "", " ");
  const term = fc.oneof(
    joined(oneOf("", "!"), space, key),
    joined(key, space, oneOf("=", "==", "!=", ">", "<"), space, value),
    joined(key, oneOf(" in ", " notin "), oneOf("("), several(joined(space, value), ",", 4), oneOf(")")),
  );
  const piece = oneOf(..."ab,()=!<> \t/-_.é1", "in", " notin ", "x".repeat(63));
  const examples = [
    "a in ()",
    "a in (,)",
    "a in (,,)",
    "a in (x,,)",
    "a in (,,x)",
    "a in (x,,,in)",
    "a,",
    "a\0b",
    "!a=x",
  ];
  await expectAgreement("labelSelector", term, piece, [
    ...examples,
    "b>9223372036854775807",
    "b<9223372036854775808",
    "E.io/a",
    "/a",
  ]);
});

test("field selectors are refused, matched and respelt as the real server judges them", async () => {
  const field = oneOf("metadata.name", "metadata.namespace", "spec.nodeName", "status.phase");
  const term = joined(
    field,
    oneOf("=", "==", "!="),
    oneOf("", "x", "p1", "default", "Pending", "x\\,y", "\\=", "\\\\"),
  );
  const examples = [
    "=",
    "!=",
    "=x",
    ",",
    "metadata.name=p1,",
    "metadata.name=p1,=",
    "metadata.name=..",
    "metadata.name=a/b",
  ];
  await expectAgreement("fieldSelector", term, oneOf(..."x,=!\\ é/%", "metadata.name"), examples);
});
