import { expect, test } from "vitest";
import { field, integerField, openEnvelope } from "../../src/kube/codec/protobuf-wire.js";
import { readableObject } from "../../src/kube/schema/readable.js";
import { useCloud } from "../hub/setup.js";
import { configMap, endpointSlice, node, PROTOBUF, pod, secret, service, serviceAccount } from "../lab/index.js";

const cloud = useCloud();
/** Go's JSON spells out some fields that no one has set. */
const withoutBlanks = (object) =>
  JSON.parse(JSON.stringify(object), (_, value) =>
    value === "" || value === 0 || value === null || JSON.stringify(value) === "{}" ? undefined : value,
  );

test("the server's protobuf reads as the server's JSON", async () => {
  const { admin } = cloud.cp;
  await admin.apply(serviceAccount("default"));
  const container = {
    env: [{ name: "A", valueFrom: { secretKeyRef: { name: "s", key: "k", optional: false } } }],
    resources: { limits: { memory: "64Mi" } },
    livenessProbe: { httpGet: { port: "web" } },
    readinessProbe: { tcpSocket: { port: 80 } },
  };
  const spec = { securityContext: { supplementalGroups: [7, 8] }, priority: 0 };
  const objects = {
    "/api/v1/namespaces/default/pods": pod("one", { secrets: ["s"], configMaps: ["c"], container, spec }),
    "/api/v1/namespaces/default/secrets": secret("one", { password: "é" }),
    "/api/v1/namespaces/default/configmaps": configMap("one", { constructor: "a\nb" }),
    "/api/v1/namespaces/default/services": service("one"),
    "/api/v1/nodes": node("one", { labels: { site: "7" } }),
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices": endpointSlice("one", "one", [
      { addresses: ["10.0.0.1"], conditions: { ready: false } },
    ]),
  };
  for (const [path, object] of Object.entries(objects)) {
    const json = await admin.create(object);
    const { body } = await admin.request("GET", `${path}/one`, { headers: { accept: PROTOBUF } });
    const { apiVersion, kind, raw } = openEnvelope(body);
    expect(withoutBlanks(readableObject(apiVersion, kind, raw))).toEqual(withoutBlanks(json));
  }
});

test("a kind that the schema lacks shows its metadata by name, and the rest by number", () => {
  const raw = Buffer.concat([field(1, field(1, "one")), field(2, field(1, "text"), integerField(2, 7))]);
  expect(readableObject("example.com/v1", "Widget", raw)).toMatchObject({
    metadata: { name: "one" },
    "#2": { "#1": "text", "#2": 7 },
  });
});
