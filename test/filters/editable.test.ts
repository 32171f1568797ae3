import { expect, test } from "vitest";
import { type Editable, editable, type Field } from "../../src/kube/codec/editable.js";
import { envelope, field, openEnvelope } from "../../src/kube/codec/protobuf-wire.js";
import * as fields from "../../src/kube/schema/fields.js";
import { useCloud } from "../hub/setup.js";
import { configMap, endpointSlice, type Json, PROTOBUF, pod, service } from "../lab/index.js";

const cloud = useCloud();
const { OBJECT, METADATA, SLICE, SLICE_ENDPOINT, SLICE_CONDITIONS, SLICE_PORT } = fields;

const targetRef = { kind: "Pod", namespace: "default", name: "web-1", uid: "6f1c" };
const env = [
  { name: "A", value: "1" },
  { name: "B", valueFrom: { fieldRef: { fieldPath: "metadata.name" } } },
];
const ports = [
  { name: "https", port: 443, targetPort: 6443 },
  { name: "http", port: 80, targetPort: "web" },
];
const meta = { labels: { tier: "web" }, annotations: { note: 'a "quoted", {odd}: ünïcode' } };
const endpoint = {
  addresses: ["10.1.0.1"],
  conditions: { ready: true, serving: false, terminating: true },
  nodeName: "n1",
  targetRef,
};
const address = (ip: string) => ({ ip, nodeName: "n1", targetRef });
const subset = { addresses: [address("10.1.0.1")], notReadyAddresses: [address("10.1.0.2")], ports: [{ port: 80 }] };

/** Which table describes the message in each field. */
const TABLES: Record<string, Record<string, string>> = {
  pod: { metadata: "METADATA", spec: "POD_SPEC" },
  service: { spec: "SERVICE_SPEC" },
  POD_SPEC: { containers: "CONTAINER", initContainers: "CONTAINER" },
  CONTAINER: { env: "ENV_VAR" },
  SERVICE_SPEC: { ports: "SERVICE_PORT" },
  SLICE: { endpoints: "SLICE_ENDPOINT", ports: "SLICE_PORT" },
  SLICE_ENDPOINT: { conditions: "SLICE_CONDITIONS", targetRef: "OBJECT_REFERENCE" },
  ENDPOINTS: { subsets: "SUBSET" },
  SUBSET: { addresses: "SUBSET_ADDRESS", notReadyAddresses: "SUBSET_ADDRESS" },
  SUBSET_ADDRESS: { targetRef: "OBJECT_REFERENCE" },
};

function expectToRead(message: Editable, json: Json, table: string): void {
  for (const [name, at] of Object.entries<Field>((fields as Json)[table] ?? OBJECT)) {
    const [value, inner, where] = [json[name], TABLES[table]?.[name], `${table}.${name}`];
    if (value === undefined) continue;
    if (name === "targetPort" && message.blank().raw.length === 0)
      expectToRead(message.message(at), { [typeof value === "number" ? "intVal" : "strVal"]: value }, "INT_OR_STRING");
    else if (inner || [value].flat().some((one) => typeof one === "object")) {
      const messages = Array.isArray(value) ? message.messages(at) : [message.message(at)];
      expect(messages.filter(({ raw }) => raw.length > 0 && String(raw) !== "{}").length, where).toBe(
        [value].flat().length,
      );
      if (inner) for (const [index, one] of messages.entries()) expectToRead(one, [value].flat()[index], inner);
      if (["labels", "annotations", "data"].includes(name))
        expect(Object.fromEntries(message.stringMap(at)), where).toEqual(value);
    } else if (Array.isArray(value)) expect(message.strings(at), where).toEqual(value);
    else if (typeof value === "string") expect(message.string(at), where).toBe(value);
    else expect(typeof value === "number" ? message.integer(at) : message.boolean(at), where).toBe(value);
  }
}

async function bothWays(object: Json) {
  const path = await cloud.cp.admin.pathOf(await cloud.cp.admin.create(object));
  const json = await cloud.cp.admin.request("GET", path);
  const binary = await cloud.cp.admin.request("GET", path, { headers: { accept: PROTOBUF } });
  return {
    path,
    json,
    inJson: editable(json.body, "json"),
    inProtobuf: editable(openEnvelope(binary.body).raw, "protobuf"),
  };
}

test.each([
  ["pod", pod("p", { ...meta, container: { env }, spec: { initContainers: [{ name: "first", image: "x", env }] } })],
  ["service", service("s", { spec: { type: "NodePort", ports } })],
  ["CONFIG_MAP", configMap("c", { one: "1\n2", two: "" })],
  ["SLICE", { ...endpointSlice("e", "s", [endpoint]), ports: [{ name: "https", port: 443 }] }],
  ["ENDPOINTS", { apiVersion: "v1", kind: "Endpoints", metadata: { name: "e" }, subsets: [subset] }],
])("the fields of %s have the API server's names and numbers", async (table, object) => {
  const { json, inJson, inProtobuf } = await bothWays(object);
  expectToRead(inJson, json.json, table);
  expectToRead(inProtobuf, json.json, table);
});

test("the API server reads an edited object alike in both encodings", async () => {
  const other = { addresses: ["10.1.0.2"], nodeName: "n2" };
  const { path, json, inJson, inProtobuf } = await bothWays(endpointSlice("edited", "s", [endpoint, other], meta));
  const edit = (slice: Editable) =>
    slice
      .edit(OBJECT.metadata, (metadata) =>
        metadata
          .setEntry(METADATA.labels, "tier", "db")
          .setEntry(METADATA.labels, "new", "yes")
          .setEntry(METADATA.annotations, "note", undefined),
      )
      .filter(SLICE.endpoints, (one) => one.string(SLICE_ENDPOINT.nodeName) === "n1")
      .editEach(SLICE.endpoints, (one) =>
        one
          .remove(SLICE_ENDPOINT.targetRef)
          .edit(SLICE_ENDPOINT.conditions, (conditions) => conditions.set(SLICE_CONDITIONS.ready, false)),
      )
      .append(SLICE.endpoints, slice.blank().setList(SLICE_ENDPOINT.addresses, ["10.1.0.3", "10.1.0.4"]))
      .editEach(SLICE.ports, (port) => port.set(SLICE_PORT.port, 10268)).raw;
  const bodies = {
    "application/json": edit(inJson),
    [PROTOBUF]: Buffer.concat(envelope("discovery.k8s.io/v1", "EndpointSlice", [edit(inProtobuf)])),
  };
  for (const [type, body] of Object.entries(bodies)) {
    const read = await cloud.cp.admin.request("PUT", `${path}?dryRun=All`, { body, headers: { "content-type": type } });
    expect(read.json.metadata.labels, type).toEqual({ ...json.json.metadata.labels, tier: "db", new: "yes" });
    expect(read.json.metadata.annotations).toBeUndefined();
    expect(read.json.ports).toEqual([{ name: "", port: 10268, protocol: "TCP" }]);
    expect(read.json.endpoints).toEqual([
      { addresses: ["10.1.0.1"], conditions: { ...endpoint.conditions, ready: false }, nodeName: "n1" },
      { addresses: ["10.1.0.3", "10.1.0.4"], conditions: {} },
    ]);
  }
});

test("unknown fields and 64-bit integers survive an edit, and an edit that changes nothing is none", () => {
  const text = '{"future":{"big":9223372036854775807,"1":[]},"name":"a","port":80}';
  const big = Buffer.from([0x98, 0x06, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]);
  const binary = (name: string) => Buffer.concat([field(1, name), Buffer.from([0x18, 80]), big]);
  const [inJson, inProtobuf] = [editable(Buffer.from(text), "json"), editable(binary("a"), "protobuf")];
  expect(inJson.set(SLICE_PORT.name, "b").raw.toString()).toBe(text.replace('"a"', '"b"'));
  expect(inProtobuf.set(SLICE_PORT.name, "b").raw).toEqual(binary("b"));
  for (const port of [inJson, inProtobuf]) {
    const same = port.set(SLICE_PORT.name, "a").set(SLICE_PORT.port, 80).remove(SLICE.addressType);
    expect(same.filter(SLICE.endpoints, () => false).setEntry(METADATA.labels, "absent", undefined)).toBe(port);
  }
});
