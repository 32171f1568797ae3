/** The node's own objects as local writes have left them. */
import { Emitter } from "../../base/index.js";
import { type Cache, nodePrincipal, type Principal } from "../../cache/index.js";
import {
  type Encoding,
  encodingOf,
  type JsonObject,
  OBJECT,
  POD_SPEC,
  queryForName,
  type RawObject,
  type Representation,
  readItem,
} from "../../kube/index.js";
import type { OverlayApi } from "../../overlay/index.js";
import { type Changes, type Place, placeKey } from "../journal/changes.js";
import type { Journal } from "../journal/journal.js";
import { jsonOf, KINDS, prepareSchema, withEdits, withPatch } from "./objects.js";

/** A cached object as the cloud sent it. */
export interface Copy {
  item: RawObject;
  encoding: Encoding;
  /** When the cloud last confirmed it. */
  asOf: number;
}

/** Kubelet's offline status, as a merge patch of the cached one. It is never delivered. */
interface NodeStatus {
  uid: string;
  patch: JsonObject;
}

const STATUS_KEY = "state-status";
const NODE = nodePrincipal("edgehub");

export interface LocalObjectsOptions {
  nodeName: string;
  cache: Cache;
  overlay: OverlayApi;
  journal: Journal;
  changes: Changes;
}

export class LocalObjects {
  readonly statusChanged = new Emitter();
  private status: NodeStatus | undefined;

  constructor(private readonly options: LocalObjectsOptions) {
    const { overlay, changes } = options;
    overlay.add({
      name: "node-status",
      type: KINDS.nodes.type,
      isActive: () => this.hasStatus,
      alter: (item, representation) => {
        const { status } = this;
        if (status?.uid !== item.uid) return item;
        return withPatch(KINDS.nodes, item, representation, "status", () => status.patch);
      },
      changed: this.statusChanged,
    });
    for (const resource of Object.keys(KINDS) as Place["resource"][]) {
      overlay.add({
        name: `writes-${resource}`,
        type: KINDS[resource].type,
        isActive: () => !changes.isEmpty,
        alter: (item, representation) => this.withChanges(resource, item, representation),
        changed: changes.changed,
      });
    }
  }

  get hasStatus(): boolean {
    return this.status !== undefined;
  }

  async load(): Promise<void> {
    this.status = await this.options.journal.getJson(STATUS_KEY);
    this.statusChanged.emit();
  }

  /** Resolves to false if the journal has no room. A full disk does not matter, as kubelet would send it again. */
  async setStatus(status: NodeStatus): Promise<boolean> {
    if (!(await this.options.journal.keepJson(STATUS_KEY, status))) return false;
    this.status = status;
    this.statusChanged.emit();
    return true;
  }

  /** Kubelet then reads the cloud's status, and sends what differs from its current one. */
  async withdrawStatus(): Promise<void> {
    if (!this.status) return;
    this.status = undefined;
    this.statusChanged.emit();
    await this.options.journal.delete(STATUS_KEY);
  }

  withChanges(resource: Place["resource"], item: RawObject, representation: Representation): RawObject {
    return this.options.changes
      .at(placeKey({ resource, namespace: item.namespace, name: item.name }))
      .filter(({ uid = item.uid, delivered }) => uid === item.uid && item.version < (delivered?.version ?? Infinity))
      .reduce((edited, { edits }) => withEdits(edited, representation, edits), item);
  }

  /**
   * The copy that the writer reads, so that its update is compared with what it saw. A writer that has none gets the
   * node's, as the response to a write shows the whole object. Undefined unless the object is this node's.
   */
  async find(writer: Principal, place: Place, preferred: Encoding): Promise<Copy | undefined> {
    const [own, nodes] = [await this.cached(writer, place, preferred), await this.cached(NODE, place, preferred)];
    if (nodes === "gone") return undefined;
    const copy = own && own !== "gone" && own.item.uid === (nodes ?? own).item.uid ? own : nodes;
    if (!copy || place.resource !== "pods") return copy;
    const nodeName = readItem(copy.item, copy.encoding).message(OBJECT.spec).string(POD_SPEC.nodeName);
    return nodeName === this.options.nodeName ? copy : undefined;
  }

  /** The object with all local state that this reader sees. */
  seenBy(reader: Principal, resource: Place["resource"], { item, encoding }: Copy): RawObject {
    return this.options.overlay.apply(KINDS[resource].type, reader, item, encoding);
  }

  async readOwn(resource: "nodes" | "csinodes"): Promise<JsonObject | undefined> {
    await prepareSchema();
    const copy = await this.find(NODE, { resource, namespace: "", name: this.options.nodeName }, "json");
    return copy && jsonOf(KINDS[resource], this.seenBy(NODE, resource, copy).raw, copy.encoding);
  }

  private async cached(reader: Principal, place: Place, preferred: Encoding): Promise<Copy | "gone" | undefined> {
    const cached = await this.options.cache.get(reader, {
      verb: "get",
      name: place.name,
      query: queryForName(KINDS[place.resource].type, place.namespace, place.name),
      representations: [preferred, preferred === "json" ? "protobuf" : "json"],
      freshness: { need: "any" },
    });
    if (cached?.kind !== "present") return cached?.kind;
    const { representation, confirmedAt } = cached.view.record;
    return { item: cached.item, encoding: encodingOf(representation), asOf: confirmedAt };
  }
}
