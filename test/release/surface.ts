/** What users and their programs rely on, as one fact a line. A later build may add lines, and must keep each. */
import protobuf from "protobufjs";
import { parse } from "yaml";
import type { Client, Json } from "../lab/index.js";
import type { Build } from "./build.js";
import { type Deployment, FOLLOWER } from "./deployment.js";

const FLAG = /^ {2}(--\S+)(?: (.*))?\n {6}.*?(?: Default: (.*)\.)?$/gm;
/** The keys of these objects are data, and not the names of fields. */
const MAPS = new Set(["labels", "views"]);
const POD = "/openyurt.io/v1/namespaces/default/pods/absent";

/** Each is asked in a way that changes nothing, so some are refused. */
const ROUTES = {
  hub: [
    ...["/v1/healthz", "/v1/readyz", "/v1/status", "/v1/traffic", "/v1/pool", "/pods", "/metrics"].map(get),
    ...["POST /v1/token", "PUT /v1/token", "POST /v1/cache/purge", `POST ${POD}/upgrade`, `POST ${POD}/imagepull`],
  ],
  controller: ["/healthz", "/readyz", "/metrics"].map(get),
  collector: [
    ...["/", "/healthz", "/metrics", "/v1/nodes", `/v1/nodes/${FOLLOWER}`, "/v1/pools", "/v1/labels/region"].map(get),
    ...["/v1/workloads", "/v1/workloads/default%2FDaemonSet%2Fapp", "/v1/outages"].map(get),
    ...[`POST /v1/nodes/${FOLLOWER}/snapshot`, `POST /v1/nodes/${FOLLOWER}/check`, `DELETE /v1/nodes/${FOLLOWER}`],
  ],
};

function get(path: string): string {
  return `GET ${path}`;
}

/** What the build's help and its shipped files say. */
export async function declaredSurface(build: Build): Promise<string[]> {
  const codes = build.read("docs/reference/problems.md").match(/^\| `[^|]+/gm) ?? [];
  const metrics = build
    .read("docs/reference/metrics.md")
    .matchAll(/^\| `(\w+)(?:\{([\w,]+)\})?` \| (gauge|counter|histogram) /gm);
  return [
    ...(await flagsOf(build)),
    ...codes.flatMap((cell) => [...cell.matchAll(/`([a-z-]+)`/g)].map(([, code]) => `problem ${code}`)),
    // A metric shows its labels only once it has a series, and some need a fault for that.
    ...[...metrics].flatMap(([, name, labels, type]) => [
      `metric ${name} ${type}`,
      ...(labels?.split(",") ?? []).map((label) => `metric ${name} label ${label}`),
    ]),
    ...grpcOf(protobuf.parse(build.read("proto/fleet.proto"), { keepCase: true }).root.resolveAll()),
    ...valuesOf(parse(build.read("deploy/chart/values.yaml"))).map((value) => `chart ${value}`),
  ];
}

/** What the running roles answer. */
export async function servedSurface({ pool, controller, collector }: Deployment): Promise<string[]> {
  const clients = { hub: pool.sites[1].hub.management, controller, collector: collector.http };
  const lines: string[] = [];
  for (const [role, client] of Object.entries(clients)) {
    for (const route of ROUTES[role]) lines.push(...(await routeOf(client, route)).map((line) => `${role} ${line}`));
    lines.push(...metricsIn((await client.request("GET", "/metrics")).text).map((line) => `${role} metric ${line}`));
  }
  return lines;
}

async function flagsOf(build: Build): Promise<string[]> {
  const others = (await build.run("--help")).match(/(?<=^ {2}edgehub )\S+/gm) ?? [];
  const lines: string[] = [];
  for (const words of [[], ...others.map((name) => [name])]) {
    const command = ["edgehub", ...words].join(" ");
    for (const [, flag, value = "", fallback] of (await build.run(...words, "--help")).matchAll(FLAG)) {
      // A default of several words is a description, which may be reworded.
      lines.push(`flag ${command} ${flag} default ${fallback?.includes(" ") ? "(computed)" : (fallback ?? "(none)")}`);
      if (value.includes("|"))
        lines.push(...value.split("|").map((choice) => `flag ${command} ${flag} takes ${choice}`));
    }
  }
  return lines;
}

async function routeOf(client: Client, route: string): Promise<string[]> {
  const [method, path] = route.split(" ");
  const { status, text, json } = await client.request(method, path, method === "GET" ? {} : { body: {} });
  if (text.includes("no such route")) return [];
  // The pods are Kubernetes' own objects.
  const fields = method === "GET" && json && path !== "/pods" ? fieldsOf(json) : [];
  return [`route ${route} answers ${status}`, ...fields.map((field) => `field ${path} ${field}`)];
}

function fieldsOf(value: Json, path = ""): string[] {
  if (value === null) return [];
  if (Array.isArray(value)) return [`${path} array`, ...value.flatMap((item) => fieldsOf(item, `${path}[]`))];
  if (typeof value !== "object") return [`${path} ${typeof value}`];
  const isMap = MAPS.has(path.slice(path.lastIndexOf(".") + 1));
  return Object.entries(value).flatMap(([key, inner]) => fieldsOf(inner, `${path}.${isMap ? "*" : key}`));
}

/** Node's own metrics are left out, as they change with its version. */
function metricsIn(text: string): string[] {
  const types = [...text.matchAll(/^# TYPE (\w+ \w+)$/gm)].map(([, nameAndType]) => nameAndType);
  const labels = [...text.matchAll(/^(\w+)\{(.*)\} /gm)].flatMap(([, name, pairs]) =>
    [...pairs.matchAll(/(\w+)="(?:[^"\\]|\\.)*"/g)].map(([, label]) => `${name} label ${label}`),
  );
  return [...types, ...labels].filter((line) => !line.startsWith("nodejs_"));
}

function grpcOf(node: Json): string[] {
  const typeOf = ({ repeated, keyType, type }: Json) =>
    keyType ? `map<${keyType}, ${type}>` : `${repeated ? "repeated " : ""}${type}`;
  const side = (isStream: boolean, type: string) => `(${isStream ? "stream " : ""}${type})`;
  const members = [
    ...(node.fieldsArray ?? []).map((field) => `${field.name} = ${field.id} ${typeOf(field)}`),
    ...Object.entries(node.values ?? {}).map(([name, number]) => `${name} = ${number}`),
    ...(node.methodsArray ?? []).map(
      (rpc) => `${rpc.name}${side(rpc.requestStream, rpc.requestType)} ${side(rpc.responseStream, rpc.responseType)}`,
    ),
  ];
  return [
    ...members.map((member) => `grpc ${node.fullName.slice(1)}.${member}`),
    ...(node.nestedArray ?? []).flatMap(grpcOf),
  ];
}

function valuesOf(value: Json, path = ""): string[] {
  const isGroup = value?.constructor === Object && Object.keys(value).length > 0;
  if (!isGroup) return [`${path} = ${JSON.stringify(value)}`];
  return Object.entries(value).flatMap(([key, inner]) => valuesOf(inner, `${path}.${key}`));
}
