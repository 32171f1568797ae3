/** Encodes the answers to one request in the representation that its client accepts. */
import { FROM_SITE } from "../../cache/index.js";
import {
  acceptedRepresentations,
  asString,
  type Change,
  type Codec,
  codecFor,
  field,
  isTable,
  type ListEnvelope,
  parseVersion,
  type RawObject,
  type Representation,
  type ResourceRequest,
  type Status,
  valueAt,
} from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import { bufferedResponse, type ProxyResponse, type RequestContext } from "../../proxy/index.js";
import type { Lease } from "../contract.js";
import { LEASE, type LeaseFormats, YAML_TYPE } from "./formats.js";
import { COLUMNS, cellsOf } from "./table.js";

const METADATA = { apiVersion: "meta.k8s.io/v1", kind: "PartialObjectMetadata" };
/** Bounds the work for a long `Accept` header. */
const MAX_RANGES = 16;

export class Presenter {
  private readonly representation: Representation;
  readonly codec: Codec;
  /** The client accepts nothing that the hub can write. It gets its error in JSON. */
  private readonly isUnacceptable: boolean;
  private readonly isYaml: boolean;
  private readonly includeObject: string;
  private hasSentColumns = false;

  constructor(
    private readonly formats: LeaseFormats,
    { request, message }: RequestContext<ResourceRequest>,
  ) {
    const { verb, params } = request;
    const isList = verb === "list" || verb === "deletecollection";
    const accepted = (ranges: string): Representation | undefined => acceptedRepresentations(ranges, isList, null)[0];
    const accept = message.headers.accept ?? "";
    const isYaml = (range: string): boolean => verb !== "watch" && range.split(";q=")[0]?.trim() === YAML_TYPE;
    // The client's first choice may be one that the API server passes over too, such as CBOR.
    const chosen = [accept, ...accept.split(",", MAX_RANGES)].find(
      (ranges) => accepted(ranges) || (!ranges.includes(",") && isYaml(ranges)),
    );
    const representation = chosen === undefined ? undefined : accepted(chosen);
    this.isUnacceptable = chosen === undefined;
    this.isYaml = !this.isUnacceptable && !representation;
    this.representation = representation ?? "json";
    this.codec = codecFor(this.representation);
    this.includeObject = params.get("includeObject") || "Metadata";
  }

  /** Call it before anything is changed. */
  checkAcceptable(): void {
    if (this.isUnacceptable) refuse(406, "only JSON, YAML and protobuf are served");
    if (isTable(this.representation) && !["Metadata", "Object", "None"].includes(this.includeObject))
      refuse(400, "includeObject must be Metadata, Object or None");
  }

  object(status: number, lease: Lease, warnings?: string[]): Promise<ProxyResponse> {
    return this.response(status, this.codec.writeObject(this.envelope(false), this.item(lease)), warnings);
  }

  list(leases: Lease[], resourceVersion: string): Promise<ProxyResponse> {
    const [position, items] = [{ version: parseVersion(resourceVersion) }, leases.map((lease) => this.item(lease))];
    return this.response(200, Buffer.concat(this.codec.writeList(this.envelope(true), position, items)));
  }

  /** Go leaves out the members that are empty. */
  status(status: Status): Promise<ProxyResponse> {
    const withoutEmpty = (_: string, value: unknown): unknown => value || undefined;
    const isJson = !this.representation.endsWith("protobuf");
    const body = isJson ? Buffer.from(`${JSON.stringify(status, withoutEmpty)}\n`) : this.codec.writeStatus(status);
    return this.response(status.code || 200, body);
  }

  event(type: Change, lease: Lease): Buffer {
    const isFirst = !this.hasSentColumns;
    this.hasSentColumns = true;
    return this.codec.writeEvent(this.envelope(false), type, this.item(lease), isFirst);
  }

  bookmark(resourceVersion: string, endsInitialEvents: boolean): Buffer {
    return this.codec.writeBookmark(this.envelope(false), parseVersion(resourceVersion), endsInitialEvents);
  }

  private async response(status: number, body: Buffer, warnings?: string[]): Promise<ProxyResponse> {
    const yaml = this.isYaml && (await import("yaml"));
    const headers = { "cache-control": "no-cache, private", "content-type": yaml ? YAML_TYPE : this.codec.contentType };
    const encoded = yaml ? Buffer.from(yaml.stringify(JSON.parse(body.toString()), { version: "1.1" })) : body;
    return { warnings, ...bufferedResponse(FROM_SITE, status, headers, encoded) };
  }

  private envelope(isList: boolean): ListEnvelope {
    if (isTable(this.representation))
      return { apiVersion: METADATA.apiVersion, kind: "Table", itemKind: "Table", columns: COLUMNS };
    const { apiVersion, kind } = this.representation.startsWith("metadata") ? METADATA : LEASE;
    return { apiVersion, kind: isList ? `${kind}List` : kind, itemKind: kind };
  }

  private item(lease: Lease): RawObject {
    const { namespace, name, uid, resourceVersion } = lease.metadata;
    const [version, bare] = [parseVersion(resourceVersion), this.representation === "json"];
    return { namespace, name, uid: asString(uid), version, raw: this.encode(lease), bare };
  }

  private encode(lease: Lease): Buffer {
    const { metadata, spec } = lease;
    const json = (value: object): Buffer => Buffer.from(JSON.stringify(value));
    if (this.representation === "json") return json({ metadata, spec });
    if (this.representation === "protobuf") return this.formats.protobufOf(lease);
    if (this.representation === "metadata-protobuf") return field(1, valueAt(this.formats.protobufOf(lease), 1));
    const partial = { kind: METADATA.kind, apiVersion: METADATA.apiVersion, metadata };
    if (this.representation === "metadata-json") return json(partial);
    const whole = { kind: LEASE.kind, apiVersion: LEASE.apiVersion, metadata, spec };
    const object = this.includeObject === "None" ? null : this.includeObject === "Object" ? whole : partial;
    return json({ cells: cellsOf(lease), object });
  }
}
