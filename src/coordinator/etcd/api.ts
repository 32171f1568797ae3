/** Encodes etcd's calls, as the `etcd3` package describes them. */
import { createRequire } from "node:module";
import type { ServiceDefinition } from "@grpc/proto-loader";

export interface EtcdMethod {
  path: string;
  requestSerialize(request: object): Buffer;
  responseDeserialize(response: Buffer): unknown;
}

/** Finds a method by a name such as `KV/Range`. */
export type EtcdApi = (name: string) => EtcdMethod;

let loaded: Promise<EtcdApi> | undefined;

export function loadApi(): Promise<EtcdApi> {
  loaded ??= load();
  return loaded;
}

async function load(): Promise<EtcdApi> {
  const { loadSync } = await import("@grpc/proto-loader");
  const file = createRequire(import.meta.url).resolve("etcd3/proto/rpc.proto");
  const api = loadSync(file, { keepCase: true, longs: String, enums: String, defaults: true });
  return (name) => {
    const [service, method = ""] = name.split("/");
    const definition = (api[`etcdserverpb.${service}`] as ServiceDefinition)[method];
    if (!definition) throw new Error(`etcd's API has no ${name}`);
    return definition;
  };
}
