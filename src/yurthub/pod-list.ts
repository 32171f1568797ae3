/** `GET /pods`: returns kubelet's own view as JSON. Sharing that view costs no traffic, and works offline. */
import { codecFor, encodingOfContentType, JSON_TYPE, loadSchema, queryPath } from "../kube/index.js";
import type { Reply } from "../proxy/index.js";
import { PODS, queryOf } from "./kinds.js";
import type { NodeApi } from "./node-api.js";

const FORWARDED_HEADERS = ["warning", "x-edgehub-source"];

export async function listPods(api: NodeApi, nodeName: string): Promise<Reply> {
  const path = queryPath(queryOf({ kind: PODS, namespace: "", name: "" }, nodeName));
  const { response, body } = await api.getAsKubelet(`${path}&resourceVersion=0`);
  const { statusCode: status = 503, headers: given } = response;
  const headers = Object.fromEntries(
    FORWARDED_HEADERS.flatMap((name) => (given[name] ? [[name, String(given[name])]] : [])),
  );
  const isProtobuf = encodingOfContentType(given["content-type"]) === "protobuf";
  if (!isProtobuf) return { status, headers, contentType: JSON_TYPE, body };
  if (status !== 200) return { status, headers, body: "the cloud refuses this node the list of its pods\n" };
  return { headers, contentType: JSON_TYPE, body: await toJson(body) };
}

async function toJson(list: Buffer): Promise<string> {
  const { readableObject } = await loadSchema();
  const reader = codecFor("protobuf").listReader();
  const items = reader.push(list).map(({ raw }) => readableObject("v1", PODS.name, raw));
  const metadata = { resourceVersion: String(reader.end().position.version) };
  return JSON.stringify({ kind: "PodList", apiVersion: "v1", metadata, items }, asPlainJson);
}

/** Drops fields that are newer than our schema. They have only a field number, which no caller could use. */
function asPlainJson(key: string, value: unknown): unknown {
  if (key.startsWith("#")) return undefined;
  return typeof value === "bigint" ? Number(value) : value;
}
