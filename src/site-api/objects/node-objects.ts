/** This node's objects as they are now: the cache's, with the overlay, kubelet's reports and the runtime on top. */
import { LRUCache } from "lru-cache";
import { messageOf, waitAtMost, withinTime } from "../../base/index.js";
import type { Container, ContainerRuntime } from "../../container-runtime/index.js";
import {
  apiVersionOf,
  asObject,
  encodingOf,
  ignoreWireError,
  parseObject,
  type Query,
  queryForName,
  type RawObject,
  type Representation,
} from "../../kube/index.js";
import { offlineWrites, strategicMerge } from "../../offline-writes/index.js";
import { overlay } from "../../overlay/index.js";
import { siteLeases } from "../../site-leases/index.js";
import type { Parts } from "../feature.js";
import { shareThread } from "../share-thread.js";
import { type Cached, CachedViews, READER } from "./cached-views.js";
import type { Converter } from "./converter.js";
import { type Kind, NODES, PODS } from "./kinds.js";
import { withRuntimeStatus } from "./runtime-status.js";
import { matches } from "./selection.js";
import { type KubeObject, keyOfObject, type Node, type Pod, type PodStatus, type Reading } from "./types.js";

/** A runtime that hangs must not make kubectl hang. */
const RUNTIME_WAIT_MS = 2_000;
const LEASE_WAIT_MS = 5_000;
const MAX_PODS = 1_000;

export interface OwnPod {
  pod: Pod;
  /** As the cloud last had it. */
  inCloud: Pod;
}

export class NodeObjects {
  readonly views: CachedViews;
  private events: { revision: string; objects: KubeObject[] } | undefined;
  private scan: Promise<KubeObject[]> | undefined;
  /** The statuses that the runtime last corrected, by UID. Without them, a fault of the runtime would bring older ones back. */
  private readonly corrections = new LRUCache<string, PodStatus>({ max: MAX_PODS });
  private listing: Promise<Container[]> | undefined;

  constructor(
    private readonly parts: Parts,
    private readonly converter: Converter,
    private readonly runtime: ContainerRuntime,
  ) {
    this.views = new CachedViews(parts.hub);
  }

  /** Call it when no request is open. */
  freeMemory(): void {
    this.converter.clear();
    this.events = undefined;
  }

  /** Throws a 503 if the objects are not known. */
  async read(kind: Kind, query: Query, signal: AbortSignal): Promise<Reading> {
    const { objects, warnings } = await this.readAll(kind, query, signal);
    return { objects: objects.filter((object) => matches(query, object)), warnings };
  }

  async pod(namespace: string, name: string): Promise<OwnPod | undefined> {
    const [cached] = (await this.views.read(PODS, queryForName(PODS, namespace, name))).items;
    if (!cached) return undefined;
    const [pod] = (await this.withRuntime([this.reported(cached)])).objects as [Pod];
    return { pod, inCloud: this.convert(PODS, cached.item, cached.representation) as Pod };
  }

  private async readAll(kind: Kind, query: Query, signal: AbortSignal): Promise<Reading> {
    if (kind.kind === "Event") return { objects: await this.postedEvents(kind), warnings: [] };
    if (kind.kind === "Lease") {
      const { list } = this.parts.hub.use(siteLeases) ?? {};
      const leases = list ? await withinTime(LEASE_WAIT_MS, signal, (limited) => list(query.namespace, limited)) : [];
      return {
        objects: leases.map((lease) => ({ kind: kind.kind, apiVersion: apiVersionOf(kind), ...lease })),
        warnings: [],
      };
    }
    const { items, warnings } = await this.views.read(kind, query);
    const objects: KubeObject[] = [];
    for (const cached of items) {
      await shareThread();
      signal.throwIfAborted();
      objects.push(kind === PODS ? this.reported(cached) : this.overlaid(kind, cached));
    }
    if (objects.length === 0 || (kind !== PODS && kind !== NODES)) return { objects, warnings };
    const { hub, kubelet } = this.parts;
    const checked = kind === PODS ? await this.withRuntime(objects as Pod[]) : { objects, warnings: [] };
    if (!kubelet.isLost) return { objects: checked.objects, warnings: [...warnings, ...checked.warnings] };
    // With a link, the cloud marks the Node itself.
    const isUnmarked = kind === NODES && hub.cloud.link.state === "offline";
    return {
      objects: isUnmarked ? (objects as Node[]).map(withUnknownReadiness) : checked.objects,
      warnings: [
        ...warnings,
        ...checked.warnings,
        `kubelet on ${hub.nodeName} is silent, so nothing there is probed or restarted`,
      ],
    };
  }

  private convert(kind: Kind, item: RawObject, representation: Representation): KubeObject {
    return this.converter.objectOf(kind, item, encodingOf(representation));
  }

  private overlaid(kind: Kind, { item, representation }: Cached): KubeObject {
    return this.convert(kind, this.parts.hub.use(overlay).apply(kind, READER, item, representation), representation);
  }

  /** With the status that kubelet last reported. A patch that cannot be applied is ignored, as the cloud would refuse it. */
  private reported(cached: Cached): Pod {
    const pod = this.overlaid(PODS, cached) as Pod;
    const report = this.parts.kubelet.reportOf(cached.item);
    if (!report) return pod;
    try {
      const { metadata, status } = parseObject(Buffer.from(report.patch));
      if ((asObject(metadata).uid ?? pod.metadata.uid) !== pod.metadata.uid) return pod;
      const base = this.convert(PODS, report.base, report.representation) as Pod;
      return { ...pod, status: strategicMerge(base.status, asObject(status)) };
    } catch {
      return pod;
    }
  }

  private async withRuntime(pods: Pod[]): Promise<Reading> {
    const { nodeName, settings } = this.parts.hub;
    if (settings["cri-endpoint"] === "none") return { objects: pods, warnings: [] };
    // Watches share a listing that is under way.
    this.listing ??= this.runtime.containers().finally(() => (this.listing = undefined));
    const { listing } = this;
    let fault = "it does not answer";
    const checked = new Map<Pod, Pod>();
    const check = async (pod: Pod): Promise<void> => {
      const actual = await withRuntimeStatus(pod, await listing, this.runtime);
      checked.set(pod, actual);
      this.corrections.set(pod.metadata.uid ?? "", actual === pod ? undefined : actual.status);
    };
    await waitAtMost(
      RUNTIME_WAIT_MS,
      Promise.all(pods.map((pod) => check(pod).catch((error) => (fault = messageOf(error))))),
    );
    const lastKnown = (pod: Pod): Pod => ({
      ...pod,
      status: this.corrections.get(pod.metadata.uid ?? "") ?? pod.status,
    });
    const warning = `the pods of ${nodeName} are as last seen, since its container runtime cannot be asked: ${fault}`;
    return {
      objects: pods.map((pod) => checked.get(pod) ?? lastKnown(pod)),
      warnings: checked.size < pods.length ? [warning] : [],
    };
  }

  private async postedEvents(kind: Kind): Promise<KubeObject[]> {
    const { events } = this.parts.hub.use(offlineWrites);
    const read = async (): Promise<KubeObject[]> => {
      const byName = new Map<string, KubeObject>();
      for await (const posted of events.list()) {
        await shareThread();
        // The journal takes an Event as it is posted, and only the cloud refuses a malformed one.
        const event = await (async () => this.converter.eventOf(kind, posted))().catch(ignoreWireError);
        if (event?.metadata.name) byName.set(keyOfObject(event), event);
      }
      return [...byName.values()];
    };
    const { revision } = events;
    if (this.events?.revision === revision) return this.events.objects;
    // Only one scan runs at a time, as it may read thousands of records.
    this.scan ??= read()
      .then((objects) => {
        this.events = { revision, objects };
        return objects;
      })
      .finally(() => (this.scan = undefined));
    return this.scan;
  }
}

function withUnknownReadiness(node: Node): Node {
  const unknown = { status: "Unknown", reason: "NodeStatusUnknown", message: "Kubelet has stopped calling the hub." };
  const conditions = node.status.conditions?.map((each) => (each.type === "Ready" ? { ...each, ...unknown } : each));
  return { ...node, status: { ...node.status, conditions } };
}
