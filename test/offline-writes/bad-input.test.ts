/** Each write goes to the real server as a dry run, and to an offline hub. */
import { expect, test } from "vitest";
import { envelope, field } from "../../src/kube/index.js";
import { usePodCloud } from "../auth/setup.js";
import { type Client, type Json, PROTOBUF } from "../lab/index.js";
import { openSite, PATCH_TYPES } from "./setup.js";

const cloud = usePodCloud();
const { strategic, merge, json } = PATCH_TYPES;
const JSON_TYPE = "application/json";
type Row = [title: string, contentType: string, body: unknown, method?: string];

const metadata = (fields: Json) => ({ metadata: fields });
const annotations = (map: Json) => metadata({ annotations: map });

function badWrites(object: Json): Row[] {
  const merged: [string, unknown][] = [
    ["broken JSON", '{"metadata":'],
    ["an empty body", ""],
    ["a list", "[1]"],
    ["a number as a value", annotations({ a: 1 })],
    ["an object as a value", annotations({ a: { b: "c" } })],
    ["a list as the map", annotations(["a"])],
    ["text as the metadata", metadata("text")],
    ["a bad key", annotations({ "a b": "1" })],
    ["a key with two slashes", annotations({ "a/b/c": "1" })],
    ["a long key", annotations({ ["a".repeat(64)]: "1" })],
    ["the key __proto__", '{"metadata":{"annotations":{"__proto__":"1"}}}'],
    ["annotations over 256 KiB", annotations({ a: "x".repeat(256 * 1024) })],
    ["a body over 3 MiB", annotations({ a: "x".repeat(3 * 1024 * 1024) })],
    ["a bad label", metadata({ labels: { a: "b c" } })],
    ["another name", metadata({ name: "other" })],
    ["another UID", metadata({ uid: "other" })],
    ["an old version", metadata({ resourceVersion: "1", annotations: { a: "1" } })],
    ["a future version", metadata({ resourceVersion: "99999999", annotations: { a: "1" } })],
    ["a version that is no number", metadata({ resourceVersion: "x" })],
  ];
  const updated = (fields: Json) => ({ ...object, metadata: { ...object.metadata, ...fields } });
  const updates: [string, unknown][] = [
    ["broken JSON", "{"],
    ["an empty body", ""],
    ["an empty object", {}],
    ["a number as a value", updated({ annotations: { a: 1 } })],
    ["a bad key", updated({ annotations: { "a b": "1" } })],
    ["another name", updated({ name: "other" })],
    ["another UID", updated({ uid: "other" })],
    ["an old version", updated({ resourceVersion: "1" })],
    ["another kind", { ...object, kind: "Secret" }],
  ];
  const operations: [string, unknown][] = [
    ["broken JSON", "["],
    ["an object", {}],
    ["an unknown operation", [{ op: "swap", path: "/metadata" }]],
    ["no path", [{ op: "add", value: "1" }]],
    ["a missing parent", [{ op: "add", path: "/metadata/none/a", value: "1" }]],
    ["an inherited parent", [{ op: "add", path: "/metadata/toString/call", value: "1" }]],
    ["a removal of nothing", [{ op: "remove", path: "/metadata/annotations/none" }]],
    [
      "a failed test",
      [
        { op: "add", path: "/metadata/annotations/a", value: "1" },
        { op: "test", path: "/metadata/name", value: "other" },
      ],
    ],
    ["a number as a value", [{ op: "add", path: "/metadata/annotations/a", value: 1 }]],
    ["too many operations", Array(10_001).fill({ op: "test", path: "/kind", value: object.kind })],
    [
      "copies that double",
      Array.from({ length: 40 }, (_, index) => ({ op: "copy", from: "/metadata", path: `/metadata/${index}` })),
    ],
  ];
  return [
    ...[strategic, merge].flatMap((type) => merged.map(([title, body]): Row => [title, type, body])),
    ...operations.map(([title, body]): Row => [title, json, body]),
    ...updates.map(([title, body]): Row => [title, JSON_TYPE, body, "PUT"]),
    ["another kind", merge, { kind: "Secret" }],
    ["an unknown directive", strategic, metadata({ $patch: "other" })],
    ["an order that is no list", strategic, metadata({ "$setElementOrder/finalizers": "a" })],
    ["no patch type", JSON_TYPE, {}],
    ["an unknown type", "text/plain", "{}", "PUT"],
    ["no protobuf", PROTOBUF, "{}", "PUT"],
    [
      "cut-off protobuf",
      PROTOBUF,
      Buffer.concat(envelope(object.apiVersion, object.kind, [field(1, "abc").subarray(0, 3)])),
      "PUT",
    ],
  ];
}

const GOOD_WRITES: Row[] = [
  ["nothing", strategic, {}],
  ["set and remove", merge, annotations({ a: "1", "Example.com/b": "", kept: null })],
  ["a key that objects inherit", strategic, annotations({ constructor: "1", toString: "2" })],
  ["replace the map", strategic, annotations({ $patch: "replace", a: "1" })],
  ["remove the map", merge, annotations(null)],
  ["add", json, [{ op: "add", path: "/metadata/annotations/example.com~1a", value: "1" }]],
  ["replace a missing key", json, [{ op: "replace", path: "/metadata/annotations/new", value: "1" }]],
  ["test for a missing key", json, [{ op: "test", path: "/metadata/annotations/none", value: null }]],
  ["move", json, [{ op: "move", from: "/metadata/annotations/kept", path: "/metadata/annotations/moved" }]],
  ["a status outside /status", merge, { status: { phase: "Failed" } }],
];

function send(client: Client, path: string, [, contentType, body, method = "PATCH"]: Row) {
  return client.request(method, path, { body, headers: { "content-type": contentType } });
}

test("a malformed or oversized write gets the server's status code and changes nothing, and a good one its result", async (context) => {
  const site = await openSite(cloud, context);
  const { paths, kubeletInJson: kubelet } = site;
  const { admin } = cloud.cp;
  await admin.patch(paths.node, { metadata: { annotations: { kept: "1" } } });
  await admin.patch(`${paths.node}/status`, { status: { conditions: [{ type: "Ready", status: "True" }] } });
  await admin.patch(paths.csiNode, annotations({ kept: "1" }));
  const plugin = await site.addOn("plugin", ["pods", "pods/status"], ["get", "patch", "update"]);
  const [node, csiNode] = [
    (await kubelet.request("GET", paths.node)).json,
    (await kubelet.request("GET", paths.csiNode)).json,
  ];
  const pod = await admin.get(paths.pod);
  const withDrivers = (title, ...drivers): Row => [title, JSON_TYPE, { ...csiNode, spec: { drivers } }, "PUT"];
  const targets: [Client, string, Row[]][] = [
    [plugin, `${paths.pod}/status`, badWrites(pod)],
    [
      plugin,
      paths.pod,
      [
        ["the mirror annotation", merge, annotations({ "kubernetes.io/config.mirror": "1" })],
        [
          "an AppArmor profile",
          merge,
          annotations({ "container.apparmor.security.beta.kubernetes.io/main": "unconfined" }),
        ],
        ["another namespace", merge, metadata({ namespace: "other" })],
      ],
    ],
    [
      kubelet,
      `${paths.node}/status`,
      [
        ...badWrites(node),
        ["a condition with no type", strategic, { status: { conditions: [{ status: "True" }] } }],
        ["a bad time", strategic, { status: { conditions: [{ type: "Ready", lastHeartbeatTime: "noon" }] } }],
        ["a bad quantity", strategic, { status: { capacity: { cpu: "many" } } }],
        ["a negative quantity", strategic, { status: { capacity: { cpu: "-1" } } }],
        ["text as a list", strategic, { status: { volumesInUse: "one" } }],
      ],
    ],
    [
      kubelet,
      paths.csiNode,
      [
        withDrivers("no nodeID", { name: "a.lab" }),
        withDrivers("a bad name", { name: "a b", nodeID: "1" }),
        withDrivers("a repeated name", { name: "a.lab", nodeID: "1" }, { name: "a.lab", nodeID: "1" }),
        withDrivers("a bad topology key", { name: "a.lab", nodeID: "1", topologyKeys: ["a b"] }),
        withDrivers("a negative count", { name: "a.lab", nodeID: "1", allocatable: { count: -1 } }),
        ["no version", JSON_TYPE, { ...csiNode, metadata: { name: site.nodeName } }, "PUT"],
      ],
    ],
  ];
  await site.goOffline();

  const [given, expected] = [[], []];
  for (const [client, path, rows] of targets) {
    for (const row of rows) {
      const what = `${path} ${row[1]} ${row[0]}`;
      const { status } = await send(admin, `${path}?dryRun=All`, row);
      expect.soft(status, what).toBeGreaterThanOrEqual(400);
      expected.push(`${what}: ${status}`);
      given.push(`${what}: ${(await send(client, path, row)).status}`);
    }
  }
  expect.soft(given).toEqual(expected);
  expect(await site.journal()).toMatchObject({ pending: 0, localNodeStatus: false });
  expect((await plugin.request("GET", paths.pod)).json).toEqual(pod);

  for (const row of GOOD_WRITES) {
    const [real, local] = [await send(admin, `${paths.pod}?dryRun=All`, row), await send(plugin, paths.pod, row)];
    expect.soft([local.status, local.json.metadata.annotations], row[0]).toEqual([200, real.json.metadata.annotations]);
    expect((await plugin.request("PUT", paths.pod, { body: pod })).json).toEqual(pod);
  }
});
