// Writes src/kube/schema/messages.ts from the protobuf descriptors that are compiled into the lab's API server.
// Run it after raising the lab's Kubernetes version: npx tsx scripts/protobuf-schema.ts && npm run format
import { readFileSync, writeFileSync } from "node:fs";
import { constants, inflateRawSync } from "node:zlib";
import { fieldsOf, integerIn, valueIn, valuesIn } from "../src/kube/codec/protobuf-wire.js";
import { NEWEST_KUBERNETES, tool } from "../test/lab/tools.js";
import { structTagsIn } from "./go-struct-tags.js";

/** What nodes and their agents read. Other kinds are shown with their metadata, and the rest by number. */
const KINDS = {
  v1: "ConfigMap Endpoints Event Namespace Node PersistentVolume PersistentVolumeClaim Pod Secret Service ServiceAccount",
  "apps/v1": "DaemonSet Deployment ReplicaSet StatefulSet",
  "authentication.k8s.io/v1": "TokenRequest",
  "coordination.k8s.io/v1": "Lease",
  "discovery.k8s.io/v1": "EndpointSlice",
  "networking.k8s.io/v1": "Ingress NetworkPolicy ServiceCIDR",
  "node.k8s.io/v1": "RuntimeClass",
  "storage.k8s.io/v1": "CSIDriver CSINode VolumeAttachment",
};
/** JSON spells these in a way of its own. */
const SPECIAL = new Set(["Time", "MicroTime", "Quantity", "IntOrString", "FieldsV1"]);
/** Go embeds these, so JSON has their fields in place of them. The descriptors do not say so. */
const INLINED =
  /^(volumeSource|persistentVolumeSource|localObjectReference|handler|ephemeralContainerCommon|ingressRuleValue)$/;
const SCALARS = { 3: "int", 5: "int", 8: "bool", 9: "string", 12: "bytes" };
const GZIP_HEAD = Buffer.from("1f8b08000000000002ff", "hex");
const [REPEATED, NULLABLE] = [3, 65001];

function* descriptorsIn(program: Buffer): Generator<Buffer> {
  for (let at = program.indexOf(GZIP_HEAD); at >= 0; at = program.indexOf(GZIP_HEAD, at + 1)) {
    const packed = program.subarray(at + GZIP_HEAD.length, at + 256 * 1024);
    const file = inflateRawSync(packed, { finishFlush: constants.Z_SYNC_FLUSH });
    if (file.subarray(0, 100).includes("k8s.io/api")) yield file;
  }
}

const described = new Map<string, Buffer[]>();
function note(scope: string, messages: Buffer[]): void {
  for (const message of messages.map(fieldsOf)) {
    const name = `${scope}.${valueIn(message, 1)}`;
    described.set(name, valuesIn(message, 2));
    note(name, valuesIn(message, 3));
  }
}
const server = readFileSync(await tool("kube-apiserver"));
const structTags = structTagsIn(server);
for (const file of descriptorsIn(server)) {
  note(`.${valueIn(fieldsOf(file), 2)}`, valuesIn(fieldsOf(file), 4));
}

const messages: Record<string, string> = {};
function typeOf(field: ReturnType<typeof fieldsOf>): string {
  const scalar = SCALARS[integerIn(field, 5)];
  return scalar ?? add(valueIn(field, 6).toString());
}

function isAlwaysSent(field: ReturnType<typeof fieldsOf>): boolean {
  return valueIn(fieldsOf(valueIn(field, 8)), NULLABLE)[0] === 0;
}

/** Whether JSON has the field even when it is empty. Only the Go struct's tag says so. */
function isKept(fullName: string, field: ReturnType<typeof fieldsOf>): boolean {
  const [, path = "", type] = /^\.k8s\.io\.(.*)\.(\w+)$/.exec(fullName) ?? [];
  const label = valueIn(field, 1).toString();
  const tags = structTags.get(`k8s.io/${path.replaceAll(".", "/")}.${type}`);
  const options = tags
    ?.map((tag) => /json:"([^"]*)"/.exec(tag)?.[1].split(","))
    .find((json) => json?.[0].toLowerCase() === label.toLowerCase());
  if (INLINED.test(label) && !options) return false;
  if (!options) throw new Error(`${fullName} has no JSON field ${label}`);
  // `omitempty` does nothing for a struct that is not a pointer.
  const isStruct = valueIn(field, 6).length > 0 && integerIn(field, 4) !== REPEATED && isAlwaysSent(field);
  return !options.includes("omitzero") && (isStruct || !options.includes("omitempty"));
}

/** Returns the short name. */
function add(fullName: string): string {
  const parts = fullName.split(".");
  if (SPECIAL.has(parts.at(-1) ?? "")) return parts.at(-1) ?? "";
  const name = `${parts.at(-3)}.${parts.at(-1)}`;
  const fields = described.get(fullName);
  if (!fields) throw new Error(`the API server does not describe ${fullName}`);
  if (name in messages) return name;
  messages[name] = "";
  const spell = (field: ReturnType<typeof fieldsOf>): string => {
    const [label, target] = [valueIn(field, 1).toString(), valueIn(field, 6).toString()];
    const head = `${integerIn(field, 3)}:${label}`;
    const mapValue = /\.[A-Z]\w*\.\w+Entry$/.test(target) && described.get(target)?.[1];
    if (mapValue) return `${head}:map:${typeOf(fieldsOf(mapValue))}`;
    if (integerIn(field, 4) === REPEATED) return `${head}:list:${typeOf(field)}`;
    if (INLINED.test(label) && target) return `${head}:inline:${typeOf(field)}`;
    return `${head}:${isAlwaysSent(field) ? "always" : "optional"}:${typeOf(field)}`;
  };
  const marked = (field: ReturnType<typeof fieldsOf>): string =>
    spell(field) + (isKept(fullName, field) ? ":kept" : "");
  messages[name] = fields.map(fieldsOf).map(marked).join(" ");
  return name;
}

const kinds: Record<string, string> = {};
for (const [apiVersion, names] of Object.entries(KINDS)) {
  const group = apiVersion === "v1" ? "core" : apiVersion.split(/[./]/)[0];
  for (const kind of names.split(" ")) kinds[`${apiVersion} ${kind}`] = add(`.k8s.io.api.${group}.v1.${kind}`);
}
writeFileSync(
  new URL("../src/kube/schema/messages.ts", import.meta.url),
  `// Made by scripts/protobuf-schema.ts from the API of Kubernetes ${NEWEST_KUBERNETES} (Apache-2.0). Do not edit.

/** By \`apiVersion\` and \`kind\`. */
export const KINDS: Record<string, string> = ${JSON.stringify(kinds, undefined, 2)};

/** Each message's fields, as NUMBER:NAME:SHAPE:TYPE, and \`:kept\` if JSON has the field even when it is empty. */
export const MESSAGES: Record<string, string> = ${JSON.stringify(messages, Object.keys(messages).sort(), 2)};
`,
);
