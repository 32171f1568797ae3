import {
  type Cache,
  correctionsFor,
  coversOf,
  loadViews,
  NODE_IDENTITY,
  nodePrincipal,
  type Objects,
} from "../cache/index.js";
import {
  fieldsNumbered,
  type GetRead,
  isWhole,
  keyOf,
  OBJECT,
  type Query,
  queryForName,
  type RawObject,
  type Representation,
  type ResourceType,
  readItem,
} from "../kube/index.js";
import { type Layout, layoutOf } from "./endpoints.js";
import type { Overlay } from "./overlay.js";
import type { PodEndpointState } from "./pod-endpoint-state.js";
import { type PodState, stateOf } from "./pod-state.js";

const PODS = { group: "", version: "v1", resource: "pods" };
const SERVICES = { ...PODS, resource: "services" };
const SERVICE_SPEC = fieldsNumbered({ publishNotReadyAddresses: 13 });
const REPRESENTATIONS: [Representation, Representation] = ["protobuf", "json"];

/** How the cached slices and Endpoints stand to the facts. */
export interface Survey {
  /** The facts that some object lacks. */
  lacked: Set<PodEndpointState>;
  /** The newest version among the objects that name each fact's pod. */
  namedAt: Map<PodEndpointState, number>;
  /** No watch of them, or of the pods, is still replaying the outage. */
  isCurrent: boolean;
}

interface Look {
  layout: Layout;
  representation: Representation;
  objects: Objects;
  isDormant: boolean;
}

export function isServices(type: ResourceType): boolean {
  return type.group === "" && type.resource === "services";
}

export function bearsOnOverlay(type: ResourceType): boolean {
  return layoutOf(type) !== undefined || isServices(type) || (type.group === "" && type.resource === "pods");
}

/** What the cache holds of pods, Services and their endpoints. It asks the cloud for nothing. */
export class CachedObjects {
  private readonly states = new WeakMap<RawObject, PodState>();
  private readonly publishes = new WeakMap<RawObject, boolean>();

  constructor(
    private readonly nodeName: string,
    private readonly cache: Cache,
    /** Has the watches of what is kept off the disk. */
    private readonly ephemeralCache: Cache,
  ) {}

  /** As kubelet would be given it now. */
  async pod(namespace: string, name: string): Promise<PodState | undefined> {
    const query = queryForName(PODS, namespace, name);
    const read: GetRead = { verb: "get", name, query, representations: REPRESENTATIONS, freshness: { need: "any" } };
    const recalled = await this.cache.get(nodePrincipal("kubelet"), read);
    return recalled?.kind === "present" ? this.stateOf(recalled.item, recalled.view.record.representation) : undefined;
  }

  /** This node's, by UID. Nothing while unknown. */
  async pods(): Promise<Map<string, PodState> | undefined> {
    const { catalog } = this.cache;
    const fields = [{ field: "spec.nodeName", equal: true, value: this.nodeName }];
    const query: Query = { ...PODS, namespace: "", labels: [], fields };
    const covers = await coversOf(catalog, NODE_IDENTITY, query, REPRESENTATIONS);
    const [newest] = covers.sort((a, b) => b.view.record.checkpoint - a.view.record.checkpoint);
    if (!newest) return undefined;
    const { snapshot, changes } = await correctionsFor(catalog, newest, query);
    const items = new Map([...snapshot.items.map((item) => [keyOf(item), item] as const), ...changes]).values();
    return new Map(
      [...items].flatMap((item) => (item ? [[item.uid, this.stateOf(item, newest.view.record.representation)]] : [])),
    );
  }

  /** The Services with `publishNotReadyAddresses`, by `namespace/name`. */
  async publishingAll(): Promise<Set<string>> {
    const views = this.cache.catalog
      .about(NODE_IDENTITY, SERVICES)
      .filter(({ record }) => isWhole(record.representation));
    const keys = new Set<string>();
    for (const { view, objects } of await loadViews(views.sort((a, b) => a.record.checkpoint - b.record.checkpoint))) {
      for (const item of objects.sorted()) {
        if (this.publishesAll(item, view.record.representation)) keys.add(keyOf(item));
        else if (keys.size > 0) keys.delete(keyOf(item));
      }
    }
    return keys;
  }

  /** Looks at the views in memory that are watched, and at dormant ones that were read at `dormantSince` or later. */
  survey(overlay: Overlay, dormantSince = Infinity): Survey {
    const survey: Survey = { lacked: new Set(), namedAt: new Map(), isCurrent: true };
    if (overlay.facts.size === 0) return survey;
    const looks: Look[] = [];
    for (const cache of [this.cache, this.ephemeralCache]) {
      for (const view of cache.catalog.all().filter(({ record }) => bearsOnOverlay(record.spec.query))) {
        const { spec, representation, confirmedAt } = view.record;
        const [reflector, layout, objects] = [cache.reflectorOf(view), layoutOf(spec.query), view.peek()];
        if (reflector && reflector.state.kind !== "live") survey.isCurrent = false;
        if (layout && objects && (reflector || confirmedAt >= dormantSince))
          looks.push({ layout, representation, objects, isDormant: !reflector });
      }
    }
    for (const look of looks) surveyView(look, looks, overlay, survey);
    return survey;
  }

  private stateOf(item: RawObject, representation: Representation): PodState {
    const state = this.states.get(item) ?? stateOf(item, representation);
    this.states.set(item, state);
    return state;
  }

  private publishesAll(service: RawObject, representation: Representation): boolean {
    const known = this.publishes.get(service);
    if (known !== undefined) return known;
    const does =
      readItem(service, representation).message(OBJECT.spec).boolean(SERVICE_SPEC.publishNotReadyAddresses) ?? false;
    this.publishes.set(service, does);
    return does;
  }
}

function surveyView(look: Look, all: Look[], overlay: Overlay, { lacked, namedAt }: Survey): void {
  const { layout, representation, objects, isDormant } = look;
  const isOutdated = (item: RawObject): boolean =>
    all.some((other) => other.layout === layout && (other.objects.get(keyOf(item))?.version ?? 0) > item.version);
  for (const item of objects.sorted()) {
    const laid = overlay.lay(item, representation, layout);
    for (const fact of laid.named) namedAt.set(fact, Math.max(item.version, namedAt.get(fact) ?? 0));
    // A dormant view never learns that the cloud has caught up.
    if (laid.lacked.length === 0 || (isDormant && isOutdated(item))) continue;
    for (const fact of laid.lacked) if (!isDormant || fact.until === undefined) lacked.add(fact);
  }
}
