/** Edits the pods' entries of an EndpointSlice or an Endpoints object, whose layouts differ. */
import { isIP } from "node:net";
import {
  type Editable,
  ENDPOINTS,
  type Field,
  groupResource,
  OBJECT_REFERENCE,
  type ResourceType,
  SLICE,
  SLICE_CONDITIONS,
  SLICE_ENDPOINT,
  SUBSET,
  SUBSET_ADDRESS,
} from "../kube/index.js";

export type Layout = "slice" | "endpoints";

export interface Entry {
  uid: string;
  node: string;
  address: string;
}

export interface Ruling {
  /** Nothing takes the entry out. */
  address: string | undefined;
  ready: boolean | undefined;
  /** Called if the entry said otherwise. */
  onChange(): void;
}

/** Gives nothing for an entry that stays as it is. */
export type Rule = (entry: Entry) => Ruling | undefined;

const LAYOUTS = new Map<string, Layout>([
  ["endpointslices.discovery.k8s.io", "slice"],
  ["endpoints", "endpoints"],
]);

export function layoutOf(type: ResourceType): Layout | undefined {
  return type.version === "v1" ? LAYOUTS.get(groupResource(type)) : undefined;
}

/** `publishesAll` is the Service's `publishNotReadyAddresses`. */
export function editEntries(object: Editable, layout: Layout, rule: Rule, publishesAll: boolean): Editable {
  return layout === "slice"
    ? object.editEach(SLICE.endpoints, (endpoint) => editEndpoint(endpoint, rule, publishesAll))
    : object.editEach(ENDPOINTS.subsets, (subset) => editSubset(subset, rule, publishesAll));
}

function rulingOn(
  entry: Editable,
  fields: Record<"targetRef" | "nodeName", Field>,
  address: string,
  rule: Rule,
): Ruling | undefined {
  const uid = entry.message(fields.targetRef).string(OBJECT_REFERENCE.uid);
  return uid && isIP(address) ? rule({ uid, node: entry.string(fields.nodeName), address }) : undefined;
}

function editEndpoint(endpoint: Editable, rule: Rule, publishesAll: boolean): Editable | undefined {
  const [before = ""] = endpoint.strings(SLICE_ENDPOINT.addresses);
  const ruling = rulingOn(endpoint, SLICE_ENDPOINT, before, rule);
  if (!ruling) return endpoint;
  const { address, ready } = ruling;
  const moved =
    address === before ? endpoint : address ? endpoint.setList(SLICE_ENDPOINT.addresses, [address]) : undefined;
  const edited =
    ready === undefined
      ? moved
      : moved?.edit(SLICE_ENDPOINT.conditions, (it) => withReadiness(it, ready, publishesAll));
  if (edited !== endpoint) ruling.onChange();
  return edited;
}

/** As the EndpointSlice controller would set them. Only the cloud knows that a pod is terminating. */
function withReadiness(conditions: Editable, serving: boolean, publishesAll: boolean): Editable {
  const wasReady = conditions.boolean(SLICE_CONDITIONS.ready) ?? true;
  const wasServing = conditions.boolean(SLICE_CONDITIONS.serving) ?? wasReady;
  const ready =
    publishesAll || (wasReady && !wasServing) || (serving && !conditions.boolean(SLICE_CONDITIONS.terminating));
  if (ready === wasReady && serving === wasServing) return conditions;
  return conditions.set(SLICE_CONDITIONS.ready, ready).set(SLICE_CONDITIONS.serving, serving);
}

function editSubset(subset: Editable, rule: Rule, publishesAll: boolean): Editable | undefined {
  const [ready, notReady]: [Editable[], Editable[]] = [[], []];
  let isChanged = false;
  for (const wasReady of [true, false]) {
    for (const entry of subset.messages(wasReady ? SUBSET.addresses : SUBSET.notReadyAddresses)) {
      const before = entry.string(SUBSET_ADDRESS.ip);
      const ruling = rulingOn(entry, SUBSET_ADDRESS, before, rule);
      const address = ruling ? ruling.address : before;
      const isReady = publishesAll ? wasReady : (ruling?.ready ?? wasReady);
      if (address !== undefined)
        (isReady ? ready : notReady).push(ruling ? entry.set(SUBSET_ADDRESS.ip, address) : entry);
      if (address === before && isReady === wasReady) continue;
      isChanged = true;
      ruling?.onChange();
    }
  }
  if (!isChanged) return subset;
  // The API allows no subset without an address.
  if (ready.length + notReady.length === 0) return undefined;
  return withList(withList(subset, SUBSET.addresses, ready), SUBSET.notReadyAddresses, notReady);
}

function withList(subset: Editable, field: Field, entries: Editable[]): Editable {
  return entries.length > 0 ? subset.setList(field, entries) : subset.remove(field);
}
