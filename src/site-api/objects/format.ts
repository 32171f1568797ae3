/** Writes objects as JSON or as a Table, whichever the client accepts. */
import { exactJson } from "../../base/index.js";
import { acceptedRepresentations, apiVersionOf, isTable, type ResourceRequest } from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { Kind } from "./kinds.js";
import type { KubeObject } from "./types.js";

const META = "meta.k8s.io/v1";
/** Bounds the work for a long `Accept` header. */
const MAX_RANGES = 16;

export class Format {
  private readonly isTable: boolean;
  private readonly includeObject: string;

  constructor(
    private readonly kind: Kind,
    { params, verb }: ResourceRequest,
    accept = "",
  ) {
    this.includeObject = params.get("includeObject") || "Metadata";
    const chosen = accept
      .split(",", MAX_RANGES)
      .flatMap((range) => acceptedRepresentations(range, verb === "list", null))
      .find((representation) => representation === "json" || isTable(representation));
    this.isTable = isTable(chosen ?? refuse(406, "the site API serves only JSON and Tables"));
    if (!["Metadata", "Object", "None"].includes(this.includeObject))
      refuse(400, "includeObject must be Metadata, Object or None");
  }

  /** The API server sends a watch's columns only with its first event. */
  object(object: KubeObject, withColumns = true): string {
    if (!this.isTable) return exactJson(object);
    return `${this.listHead(object.metadata.resourceVersion, withColumns)}${this.item(object)}]}`;
  }

  /** The start of a list. Its items follow with commas between, and then `]}`. */
  listHead(resourceVersion: string | undefined, withColumns = true): string {
    const [{ kind, table }, metadata] = [this.kind, { resourceVersion }];
    const list = this.isTable
      ? { kind: "Table", apiVersion: META, metadata, columnDefinitions: withColumns ? table.columns : null, rows: [] }
      : { kind: `${kind}List`, apiVersion: apiVersionOf(this.kind), metadata, items: [] };
    return JSON.stringify(list).slice(0, -"]}".length);
  }

  item(object: KubeObject): string {
    if (!this.isTable) return exactJson({ ...object, kind: undefined, apiVersion: undefined });
    const partial = { kind: "PartialObjectMetadata", apiVersion: META, metadata: object.metadata };
    const included = { Metadata: partial, Object: object, None: null }[this.includeObject];
    return exactJson({ cells: this.kind.table.cells(object as never), object: included });
  }

  /** It ends the first part of a streamed list. */
  bookmark(resourceVersion: string): string {
    const metadata = { resourceVersion, annotations: { "k8s.io/initial-events-end": "true" } };
    return JSON.stringify({ kind: this.kind.kind, apiVersion: apiVersionOf(this.kind), metadata });
  }
}
