/** Reads a Lease from a request's body, and converts it between JSON and protobuf by the schema. */
import {
  apiVersionOf,
  asObject,
  asString,
  type Encoding,
  encodingOfContentType,
  envelope,
  type JsonObject,
  openEnvelope,
  replaceValue,
  type Schema,
  valueAt,
  WireError,
} from "../../kube/index.js";
import { isObject, refuse } from "../../offline-writes/index.js";
import type { Write } from "../../proxy/index.js";
import type { Lease } from "../contract.js";
import { LEASES } from "../scope.js";

export const LEASE = { apiVersion: apiVersionOf(LEASES), kind: "Lease" };
export const YAML_TYPE = "application/yaml";
const INT32 = { min: -(2 ** 31), max: 2 ** 31 - 1 };
/** Parsing YAML is slow and blocks the hub. This is several times the largest Lease. */
const MAX_YAML_BYTES = 64 * 1024;

export type BodyEncoding = Encoding | "yaml";

export interface Decoded {
  lease: Lease;
  /** The paths of the members that a Lease does not have. They were left out. */
  unknown: string[];
}

export class LeaseFormats {
  constructor(private readonly schema: Schema) {}

  /** Throws a 415 for a type that the API server does not take by default, such as CBOR. */
  encodingOfBody({ contentType }: Pick<Write, "contentType">): BodyEncoding {
    if (contentType.split(";")[0]?.trim().toLowerCase() === YAML_TYPE) return "yaml";
    const encoding = contentType ? encodingOfContentType(contentType) : "json";
    return encoding ?? refuse(415, "the body of the request was in an unknown format; send JSON, YAML or protobuf");
  }

  /** Parses a body that is JSON or YAML. */
  async readText(body: Buffer, encoding: BodyEncoding): Promise<JsonObject> {
    if (encoding === "yaml" && body.length > MAX_YAML_BYTES)
      return refuse(413, `a Lease in YAML may have at most ${MAX_YAML_BYTES} bytes; send JSON`);
    const yaml = encoding === "yaml" && (await import("yaml"));
    let parsed: unknown;
    try {
      // The API server reads YAML 1.1, in which it leaves a time as text.
      const options = { version: "1.1", uniqueKeys: false, logLevel: "error", customTags: withoutTimes } as const;
      // An alias can make a cycle, which JSON refuses.
      parsed = JSON.parse(yaml ? JSON.stringify(yaml.parse(body.toString(), options)) : body.toString());
    } catch {
      return refuse(400, `the body is not valid ${encoding.toUpperCase()}`);
    }
    return isObject(parsed) ? parsed : refuse(400, "the body is not an object");
  }

  async readLease(write: Pick<Write, "contentType" | "body">): Promise<Decoded> {
    const encoding = this.encodingOfBody(write);
    if (encoding !== "protobuf") return this.normalize(await this.readText(write.body, encoding), 400);
    let object: JsonObject;
    try {
      const { raw, ...type } = openEnvelope(write.body);
      object = { ...this.schema.readableObject(LEASE.apiVersion, LEASE.kind, raw), ...type };
    } catch (error) {
      if (![WireError, RangeError, SyntaxError].some((type) => error instanceof type)) throw error;
      return refuse(400, "the body is not a Lease in protobuf");
    }
    // The API server says nothing of unknown fields in protobuf.
    return { lease: this.normalize(object, 400).lease, unknown: [] };
  }

  /** Checks the types, and gives the object as the API server would have decoded it. It fails with `code`. */
  normalize(object: JsonObject, code: 400 | 422): Decoded {
    if ((object.kind || LEASE.kind) !== LEASE.kind || (object.apiVersion || LEASE.apiVersion) !== LEASE.apiVersion)
      refuse(code, `the object must be a ${LEASE.kind} of ${LEASE.apiVersion}`);
    for (const name of ["leaseDurationSeconds", "leaseTransitions"]) {
      const value = Number(asObject(object.spec)[name]);
      if (value < INT32.min || value > INT32.max) refuse(code, `spec.${name} must be of type int32`);
    }
    const unknown: string[] = [];
    let raw: Buffer;
    try {
      raw = this.schema.mergeIntoProtobuf(LEASE, Buffer.alloc(0), object, (path) => unknown.push(path.slice(1)));
    } catch (error) {
      if (!(error instanceof WireError)) throw error;
      return refuse(code, `the object is not a valid Lease: ${error.message}`);
    }
    // The copy has ordinary prototypes, as parsed JSON has.
    const { metadata, spec } = structuredClone(this.schema.readableObject(LEASE.apiVersion, LEASE.kind, raw));
    return { lease: { metadata: { name: "", namespace: "", ...asObject(metadata) }, spec: asObject(spec) }, unknown };
  }

  /** The message of a Lease, or of only its metadata, without an envelope. */
  protobufOf({ metadata, spec }: Pick<Lease, "metadata"> & Partial<Lease>): Buffer {
    return this.schema.mergeIntoProtobuf(LEASE, Buffer.alloc(0), { metadata, spec });
  }

  /**
   * The name in a create's body, and a body in which the API server would find no other. Two parsers may differ on
   * repeated members and on YAML, so such a body is written anew. It uses no schema, as the caller is not authorized yet.
   */
  async readName(write: Pick<Write, "contentType" | "body">): Promise<{ name: string; body: Buffer }> {
    const encoding = this.encodingOfBody(write);
    if (encoding !== "protobuf") {
      const object = await this.readText(write.body, encoding);
      const name = asString(asObject(object.metadata).name);
      return { name, body: name && encoding === "json" ? write.body : Buffer.from(JSON.stringify(object)) };
    }
    const { apiVersion, kind, raw } = openEnvelope(write.body);
    const metadata = valueAt(raw, 1);
    const body = Buffer.concat(envelope(apiVersion, kind, [replaceValue(raw, [1], metadata)]));
    return { name: valueAt(metadata, 1).toString(), body };
  }
}

function withoutTimes<Tag>(tags: Tag[]): Tag[] {
  return tags.filter((tag) => !String(asObject(tag).tag).endsWith(":timestamp"));
}
