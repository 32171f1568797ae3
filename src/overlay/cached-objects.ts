import { NODE_IDENTITY, nodeAsker, type Cache, type Objects, correctionsFor, coversOf, recallObject, summon } from "../cache/index.js";
import { type Item, keyOf, isWhole, readItem, fieldsNumbered, OBJECT, type Form, type Query, queryForName, type GetRead, type ResourceType } from "../kube/index.js";
import { type Layout, layoutOf } from "./endpoints.js";
import type { Fact } from "./pod-endpoint-state.js";
import type { Overlay } from "./overlay.js";
import { type PodState, stateOf } from "./pod-state.js";

const PODS = { group: "", version: "v1", resource: "pods" };
const SERVICES = { ...PODS, resource: "services" };
const SERVICE_SPEC = fieldsNumbered({ publishNotReadyAddresses: 13 });
const FORMS: [Form, Form] = ["protobuf", "json"];

/** How the cached slices and Endpoints stand to the facts. */
export interface Survey {
  /** The facts that some object lacks. */
  lacked: Set<Fact>;
  /** The newest version among the objects that name each fact's pod. */
  namedAt: Map<Fact, number>;
  /** No watch of them, or of the pods, is still replaying the outage. */
  isCurrent: boolean;
}

interface Look {
  layout: Layout;
  form: Form;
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
export class Holdings {
  private readonly states = new WeakMap<Item, PodState>();
  private readonly publishes = new WeakMap<Item, boolean>();

  constructor(
    private readonly nodeName: string,
    private readonly cache: Cache,
    /** Has the watches of what is kept off the disk. */
    private readonly passing: Cache,
  ) {}

  /** As kubelet would be given it now. */
  async pod(namespace: string, name: string): Promise<PodState | undefined> {
    const query = queryForName(PODS, namespace, name);
    const read: GetRead = { verb: "get", name, query, forms: FORMS, freshness: { need: "any" } };
    const recalled = await recallObject(this.cache.catalog, nodeAsker("kubelet"), read);
    return recalled?.is === "present" ? this.stateOf(recalled.item, recalled.view.record.form) : undefined;
  }

  /** This node's, by UID. Nothing while unknown. */
  async pods(): Promise<Map<string, PodState> | undefined> {
    const { catalog } = this.cache;
    const fields = [{ field: "spec.nodeName", equal: true, value: this.nodeName }];
    const query: Query = { ...PODS, namespace: "", labels: [], fields };
    const covers = await coversOf(catalog, NODE_IDENTITY, query, FORMS);
    const [newest] = covers.sort((a, b) => b.view.record.checkpoint - a.view.record.checkpoint);
    if (!newest) return undefined;
    const { snapshot, changes } = await correctionsFor(catalog, newest, query);
    const items = new Map([...snapshot.items.map((item) => [keyOf(item), item] as const), ...changes]).values();
    return new Map(
      [...items].flatMap((item) => (item ? [[item.uid, this.stateOf(item, newest.view.record.form)]] : [])),
    );
  }

  /** The Services with `publishNotReadyAddresses`, by `namespace/name`. */
  async publishingAll(): Promise<Set<string>> {
    const views = this.cache.catalog.about(NODE_IDENTITY, SERVICES).filter(({ record }) => isWhole(record.form));
    const keys = new Set<string>();
    for (const { view, objects } of await summon(views.sort((a, b) => a.record.checkpoint - b.record.checkpoint))) {
      for (const item of objects.sorted()) {
        if (this.publishesAll(item, view.record.form)) keys.add(keyOf(item));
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
    for (const cache of [this.cache, this.passing]) {
      for (const view of cache.catalog.all().filter(({ record }) => bearsOnOverlay(record.spec.query))) {
        const { spec, form, confirmedAt } = view.record;
        const [feed, layout, objects] = [cache.feedOf(view), layoutOf(spec.query), view.peek()];
        if (feed && feed.state.is !== "live") survey.isCurrent = false;
        if (layout && objects && (feed || confirmedAt >= dormantSince))
          looks.push({ layout, form, objects, isDormant: !feed });
      }
    }
    for (const look of looks) surveyView(look, looks, overlay, survey);
    return survey;
  }

  private stateOf(item: Item, form: Form): PodState {
    const state = this.states.get(item) ?? stateOf(item, form);
    this.states.set(item, state);
    return state;
  }

  private publishesAll(service: Item, form: Form): boolean {
    const known = this.publishes.get(service);
    if (known !== undefined) return known;
    const does = readItem(service, form).message(OBJECT.spec).boolean(SERVICE_SPEC.publishNotReadyAddresses) ?? false;
    this.publishes.set(service, does);
    return does;
  }
}

function surveyView(look: Look, all: Look[], overlay: Overlay, { lacked, namedAt }: Survey): void {
  const { layout, form, objects, isDormant } = look;
  const isOutdated = (item: Item): boolean =>
    all.some((other) => other.layout === layout && (other.objects.get(keyOf(item))?.version ?? 0) > item.version);
  for (const item of objects.sorted()) {
    const laid = overlay.lay(item, form, layout);
    for (const fact of laid.named) namedAt.set(fact, Math.max(item.version, namedAt.get(fact) ?? 0));
    // A dormant view never learns that the cloud has caught up.
    if (laid.lacked.length === 0 || (isDormant && isOutdated(item))) continue;
    for (const fact of laid.lacked) if (!isDormant || fact.until === undefined) lacked.add(fact);
  }
}
