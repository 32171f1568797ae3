/**
 * Kubelet registers only once, and offline it is told that its Node exists. If the cloud has deleted the Node meanwhile,
 * the hub sends that registration, and makes the CSINode again.
 */
import { Emitter } from "../../base/index.js";
import { isKubelet, NODE_IDENTITY, nodePrincipal, type Principal } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import {
  asObject,
  codecFor,
  type Editable,
  type Encoding,
  editable,
  envelope,
  groupResource,
  isLeaseWrite,
  isNodeLease,
  JSON_TYPE,
  type JsonObject,
  NODE_STATUS,
  OBJECT,
  openEnvelope,
  parseObject,
  type ResourceType,
  resourcePath,
} from "../../kube/index.js";
import { TYPES } from "../../node/index.js";
import type { RequestContext } from "../../proxy/index.js";
import type { DecodableWrite } from "../handler.js";
import { driversOf, withMetadata } from "../local/objects.js";
import type { Changes } from "./changes.js";
import { type Failures, isOverdue, type WriteSummary } from "./failures.js";
import type { Journal } from "./journal.js";
import { confirmed, isTemporary, isUp, MAX_REFUSALS, type Outgoing, type Reply, send } from "./sending.js";

interface SavedRegistration {
  encoding: Encoding;
  /** Kubelet's Node, in base64. */
  body: string;
  userAgent?: string | undefined;
  /** The cached objects. The cache drops them once it sees that they are gone. */
  node: { uid?: string; labels?: Record<string, string>; annotations?: Record<string, string> };
  csiNode?: JsonObject | undefined;
  madeAt: number;
  firstTriedAt?: number | undefined;
}

export interface RegistrationOptions {
  nodeName: string;
  cloud: Cloud;
  journal: Journal;
  changes: Changes;
  failures: Failures;
  /** The object as kubelet reads it, in JSON. */
  read(resource: "nodes" | "csinodes"): Promise<JsonObject | undefined>;
}

const KEY = "state-registration";
/** The default duration of a node's Lease. Kubelet renews it four times as often. */
const ALIVE_MS = 40_000;
const NODE_ID_ANNOTATION = "csi.volume.kubernetes.io/nodeid";

export class Registration {
  readonly changed = new Emitter();
  private saved: SavedRegistration | undefined;
  /** When kubelet last renewed its Lease, or tried to, with the link up. */
  private heartbeatAt = -Infinity;
  private refusals = 0;

  constructor(private readonly options: RegistrationOptions) {
    options.cloud.linkChanged.add(() => {
      this.heartbeatAt = -Infinity;
    });
  }

  get summary(): WriteSummary | undefined {
    const since = this.saved && new Date(this.saved.madeAt).toISOString();
    return since
      ? { resource: "nodes", name: this.options.nodeName, client: "kubelet", verb: "create", since }
      : undefined;
  }

  get waitingFor(): "link" | "kubelet" | "cloud" {
    if (!isUp(this.options.cloud)) return "link";
    return performance.now() - this.heartbeatAt < ALIVE_MS ? "cloud" : "kubelet";
  }

  async load(): Promise<void> {
    this.saved ??= await this.options.journal.getJson(KEY);
  }

  /** It does not fail on a full disk, because kubelet runs no pod until it has its answer. */
  async save({ encoding, body, message }: DecodableWrite): Promise<void> {
    const { read, journal } = this.options;
    const { uid, labels, annotations } = asObject((await read("nodes"))?.metadata);
    const csiNode = await read("csinodes");
    this.saved = {
      encoding,
      body: body.toString("base64"),
      userAgent: message.headers["user-agent"],
      node: { uid, labels, annotations } as SavedRegistration["node"],
      csiNode: csiNode && { metadata: { annotations: asObject(csiNode.metadata).annotations }, spec: csiNode.spec },
      madeAt: Date.now(),
    };
    await journal.keepJson(KEY, this.saved);
    this.changed.emit();
  }

  async clear(): Promise<void> {
    if (!this.saved) return;
    this.saved = undefined;
    await this.options.journal.delete(KEY);
    this.changed.emit();
  }

  /** Kubelet cannot create a Lease for a Node that is gone. It keeps asking for it, which shows that it is alive too. */
  noteRequest({ request, principal }: RequestContext): void {
    const { nodeName, cloud } = this.options;
    if (!this.saved || request.kind !== "resource" || principal.identity !== NODE_IDENTITY || !isUp(cloud)) return;
    if (!isLeaseWrite(request, nodeName) && !(isKubelet(principal) && isNodeLease(request, nodeName))) return;
    this.heartbeatAt = performance.now();
    this.changed.emit();
  }

  /** Resolves to false if it needs another try soon. */
  async deliver(): Promise<boolean> {
    const { saved, summary } = this;
    const { cloud, journal, failures } = this.options;
    if (!saved || !summary) return true;
    const reply = await confirmed(nodePrincipal("kubelet"), (sender) => this.restore(saved, sender));
    this.refusals = reply.status === 403 ? this.refusals + 1 : 0;
    // A 404 means that kubelet is silent, and a 409 that someone else has just written the object.
    const mayPass =
      isTemporary(reply.status) || ([401, 403, 404, 409].includes(reply.status) && this.refusals < MAX_REFUSALS);
    if (mayPass && !isOverdue(saved, cloud)) {
      if (!saved.firstTriedAt && this.saved === saved) {
        saved.firstTriedAt = Date.now();
        await journal.keepJson(KEY, saved);
      }
      return reply.status === 404;
    }
    if (reply.status >= 300) await failures.report(summary, reply);
    if (this.saved === saved) await this.clear();
    return true;
  }

  /** Each step looks first at what exists, so this can be repeated after a kill at any point. */
  private async restore(saved: SavedRegistration, sender: Principal): Promise<Reply> {
    const { cloud, nodeName } = this.options;
    const request = (method: Outgoing["method"], type: ResourceType, more?: Partial<Outgoing>): Promise<Reply> => {
      const path = resourcePath(type, "", method === "POST" ? "" : nodeName);
      return send(cloud, sender, { method, path, resource: groupResource(type), userAgent: saved.userAgent, ...more });
    };
    let node = await request("GET", TYPES.Node);
    if (node.status === 404 && this.waitingFor === "cloud") {
      const { contentType } = codecFor(saved.encoding);
      node = await request("POST", TYPES.Node, { contentType, body: this.nodeToCreate(saved) });
    }
    if (node.status >= 300) return node;
    const { uid } = asObject(parseObject(node.body).metadata);
    if (uid === saved.node.uid || !saved.csiNode) return node;

    // The old CSINode is still there if the garbage collector has not come to it yet.
    const held = await request("GET", TYPES.CSINode, { accept: JSON_TYPE });
    if (held.status !== 200 && held.status !== 404) return held;
    const csiNode = held.status === 200 ? parseObject(held.body) : saved.csiNode;
    const ownerReferences = [{ apiVersion: "v1", kind: "Node", name: nodeName, uid }];
    const metadata = { ...asObject(csiNode.metadata), name: nodeName, ownerReferences };
    const body = Buffer.from(JSON.stringify({ ...csiNode, metadata }));
    const written = await request(held.status === 200 ? "PUT" : "POST", TYPES.CSINode, { body });
    return written.status === 404 ? { ...written, status: 409 } : written;
  }

  /**
   * Conditions and volumes in use are left out, as they are out of date. The storage drivers' labels and annotation are
   * added: kubelet found them on the old Node, and so will not write them again.
   */
  private nodeToCreate({ encoding, body, node, csiNode = {} }: SavedRegistration): Buffer {
    const pendingDrivers = this.options.changes.pending.flatMap(({ edits }) => Object.values(edits.drivers));
    const topologyKeys = [...Object.values(driversOf(csiNode)), ...pendingDrivers].flatMap(
      (driver) => driver?.topologyKeys ?? [],
    );
    const pick = (map: Record<string, string> = {}, keys: unknown[]): Record<string, string> =>
      Object.fromEntries(Object.entries(map).filter(([key]) => keys.includes(key)));
    const kept = { labels: pick(node.labels, topologyKeys), annotations: pick(node.annotations, [NODE_ID_ANNOTATION]) };
    const edit = (object: Editable): Buffer =>
      object
        .edit(OBJECT.metadata, (metadata) => withMetadata(metadata, encoding, kept))
        .edit(OBJECT.status, (status) => status.remove(NODE_STATUS.conditions).remove(NODE_STATUS.volumesInUse)).raw;
    const sent = Buffer.from(body, "base64");
    if (encoding === "json") return edit(editable(sent, encoding));
    const { apiVersion, kind, raw } = openEnvelope(sent);
    return Buffer.concat(envelope(apiVersion, kind, [edit(editable(raw, encoding))]));
  }
}
