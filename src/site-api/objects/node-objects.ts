/** This node's objects as they are now: the cache's, with the overlay, kubelet's reports and the runtime on top. */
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
import { type Kind, PODS } from "./kinds.js";
import { withRuntimeStatus } from "./runtime-status.js";
import { matches } from "./selection.js";
import { type KubeObject, keyOfObject, type Pod, type Reading } from "./types.js";

/** A runtime that hangs must not make kubectl hang. */
const RUNTIME_WAIT_MS = 2_000;
const LEASE_WAIT_MS = 5_000;

export interface OwnPod {
  pod: Pod;
  /** As the cloud last had it. */
  inCloud: Pod;
}

export class NodeObjects {
  readonly views: CachedViews;
  private events: { revision: string; objects: Promise<KubeObject[]> } | undefined;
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
    if (kind !== PODS || objects.length === 0) return { objects, warnings };
    const checked = await this.withRuntime(objects as Pod[]);
    return { objects: checked.objects, warnings: [...warnings, ...checked.warnings] };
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
    const check = async (containers: Container[]): Promise<Pod[]> => {
      // A container may be removed after it was listed.
      return Promise.all(pods.map((pod) => withRuntimeStatus(pod, containers, this.runtime).catch(() => pod)));
    };
    let outcome: Pod[] | string = "it does not answer";
    await waitAtMost(
      RUNTIME_WAIT_MS,
      this.listing.then(check, messageOf).then((result) => (outcome = result)),
    );
    if (typeof outcome !== "string") return { objects: outcome, warnings: [] };
    return {
      objects: pods,
      warnings: [
        `the pods of ${nodeName} are as kubelet last reported them, since its container runtime cannot be asked: ${outcome}`,
      ],
    };
  }

  private postedEvents(kind: Kind): Promise<KubeObject[]> {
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
    if (this.events?.revision !== revision) {
      this.events = { revision, objects: read() };
      this.events.objects.catch(() => (this.events = undefined));
    }
    return this.events.objects;
  }
}
