import { expect } from "vitest";
import type { RawObject } from "../../src/kube/codec/codec.js";
import { codecFor } from "../../src/kube/codec/codecs.js";
import { type Editable, readItem } from "../../src/kube/codec/editable.js";
import type { Encoding } from "../../src/kube/codec/representations.js";
import { SLICE, SLICE_ENDPOINT } from "../../src/kube/schema/fields.js";
import { useCloud } from "../hub/setup.js";
import { type Client, endpointSlice, type Hub, namespace, PROTOBUF, service, until } from "../lab/index.js";

export const HUB_RBAC = new URL("../../deploy/hub-rbac.yaml", import.meta.url);
export const POOL_LABEL = "apps.openyurt.io/nodepool";
export const TOPOLOGY = "openyurt.io/topologyKeys";
export const BY_POOL = { [TOPOLOGY]: "openyurt.io/nodepool" };
export const BY_NODE = { [TOPOLOGY]: "kubernetes.io/hostname" };
export const ENCODINGS: Encoding[] = ["json", "protobuf"];

/** A cloud whose nodes have their own rights and exactly those of deploy/hub-rbac.yaml. */
export function useFilterCloud(options?: Parameters<typeof useCloud>[0]) {
  const cloud = useCloud(options);
  let namespaces = 0;
  async function untilNodesMayList(resourceAttributes: object, allowed = true) {
    const spec = {
      user: "someone",
      groups: ["system:nodes"],
      resourceAttributes: { verb: "list", ...resourceAttributes },
    };
    const review = () => cloud.cp.admin.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", { spec });
    await until(async () => (await review()).status.allowed === allowed, "the nodes' rights to change");
  }
  return Object.assign(cloud, {
    untilNodesMayList,
    async applyRbac() {
      await cloud.cp.admin.applyFile(HUB_RBAC);
      await untilNodesMayList({ resource: "nodes" });
      await untilNodesMayList({ resource: "configmaps", namespace: "kube-system", name: "yurt-hub-cfg" });
    },
    /** A namespace for one test, in which Services have one endpoint on each of `nodes`. */
    async shop(nodes: string[]) {
      const name = `shop-${++namespaces}`;
      const { admin } = cloud.cp;
      await admin.create(namespace(name));
      const endpoints = nodes.map((nodeName, index) => ({ addresses: [`10.1.0.${index + 1}`], nodeName }));
      const shop = {
        name,
        slices: `/apis/discovery.k8s.io/v1/namespaces/${name}/endpointslices`,
        services: `/api/v1/namespaces/${name}/services`,
        addSlice: (of: string) => admin.create(endpointSlice(of, of, endpoints, { namespace: name })),
        addService: (of: string, annotations = {}, spec = {}) =>
          admin.create(service(of, { namespace: name, annotations, spec })),
        annotate: (of: string, annotations: object) =>
          admin.patch(`${shop.services}/${of}`, { metadata: { annotations } }),
        async add(of: string, annotations = {}) {
          await shop.addService(of, annotations);
          await shop.addSlice(of);
        },
      };
      return shop;
    },
  });
}

export function nodesOf(slice: Editable): string[] {
  return slice.messages(SLICE.endpoints).map((endpoint) => endpoint.string(SLICE_ENDPOINT.nodeName));
}

export async function problemsOf(hub: Hub, code: string): Promise<string[]> {
  const problems: { code: string; message: string; cure: string }[] = (await hub.status()).problems;
  return problems.filter((problem) => problem.code === code).map(({ message, cure }) => `${message}: ${cure}`);
}

/** Reads as a program with this name would, and gives what `summary` makes of each object, by the object's name. */
export function reader<Summary>(hub: Client, program: string, encoding: Encoding, summary: (of: Editable) => Summary) {
  const accept = encoding === "json" ? "application/json" : `${PROTOBUF},application/json`;
  const client = hub.withHeaders({ "user-agent": `${program}/v1.34.3 (linux/amd64)`, accept });
  const codec = codecFor(encoding);
  const summarise = (item: RawObject) => summary(readItem(item, encoding));

  async function list(path: string) {
    const answer = await client.request("GET", path);
    expect(answer.status, answer.text).toBe(200);
    const parser = codec.listReader();
    const objects = Object.fromEntries(parser.push(answer.decoded).map((item) => [item.name, summarise(item)]));
    return { objects, version: parser.end().position.version };
  }

  /** Goes on from a list or an earlier watch, as an informer does. */
  async function resume(path: string, from: { objects: Record<string, Summary>; version: number }) {
    const watch = await client.watch(`${path}${path.includes("?") ? "&" : "?"}resourceVersion=${from.version}`);
    expect(watch.status).toBe(200);
    const changes = () =>
      watch.events
        .flatMap((event) => codec.watchReader()(framed(event)))
        .flatMap((event) => ("item" in event ? [{ type: event.type, item: event.item }] : []));
    return {
      watch,
      get changes() {
        return changes().map(({ type, item }) => ({ type, name: item.name, object: summarise(item) }));
      },
      get objects() {
        const objects = { ...from.objects };
        for (const { type, item } of changes()) {
          if (type === "DELETED") delete objects[item.name];
          else objects[item.name] = summarise(item);
        }
        return objects;
      },
      get version() {
        return changes().at(-1)?.item.version ?? from.version;
      },
    };
  }

  return {
    client,
    list,
    resume,
    objects: async (path: string) => (await list(path)).objects,
    follow: async (path: string) => resume(path, await list(path)),
  };
}

function framed(event: unknown): Buffer {
  if (!Buffer.isBuffer(event)) return Buffer.from(`${JSON.stringify(event)}\n`);
  const length = Buffer.alloc(4);
  length.writeUInt32BE(event.length);
  return Buffer.concat([length, event]);
}

export function eventually<Value>(read: () => Value) {
  return expect.poll(read, { timeout: 30_000, interval: 50 });
}
