import { envelope } from "../../src/kube/codec/protobuf-wire.js";
import { mergeIntoProtobuf } from "../../src/kube/schema/merge.js";
import { type Answer, type Client, type Json, until } from "../lab/index.js";

export const GROUP = "/apis/coordination.k8s.io/v1";
export const LEASE = { apiVersion: "coordination.k8s.io/v1", kind: "Lease" };
export const MERGE = { "content-type": "application/merge-patch+json" };

export const leasePath = (namespace: string, name = ""): string =>
  `${GROUP}/namespaces/${namespace}/leases${name && `/${name}`}`;

export function lease(name: string, spec: Json = {}, metadata: Json = {}): Json {
  return { ...LEASE, metadata: { name, ...metadata }, spec };
}

export function inProtobuf(object: Json): Buffer {
  return Buffer.concat(envelope(object.apiVersion, object.kind, [mergeIntoProtobuf(LEASE, Buffer.alloc(0), object)]));
}

/** Such as "404 site". */
export const outcomeOf = ({ status, headers }: Pick<Answer, "status" | "headers">): string =>
  `${status} ${headers["x-edgehub-source"]}`;

/** A new home opens one lease duration after the hub has learnt of it. */
export async function untilOutcome(client: Client, path: string, wanted: string): Promise<void> {
  let last: Answer;
  const isWanted = async () => {
    last = await client.request("GET", path);
    return outcomeOf(last) === wanted;
  };
  await until(isWanted, () => `${wanted} for ${path}; got ${last && outcomeOf(last)} ${last?.text}`, 60_000);
}
