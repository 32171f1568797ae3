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

export interface EntryEdit {
  /** Undefined removes the entry. */
  address: string | undefined;
  ready: boolean | undefined;
  /** Called if the edit changes the entry. */
  onChange(): void;
}

/** Returns undefined for an entry that stays unchanged. */
export type EntryEditor = (entry: Entry) => EntryEdit | undefined;

export const ENDPOINT_TYPES: Record<Layout, ResourceType> = {
  slice: { group: "discovery.k8s.io", version: "v1", resource: "endpointslices" },
  endpoints: { group: "", version: "v1", resource: "endpoints" },
};
const LAYOUTS: Layout[] = ["slice", "endpoints"];

export function layoutOf(type: ResourceType): Layout | undefined {
  return type.version === "v1"
    ? LAYOUTS.find((layout) => groupResource(ENDPOINT_TYPES[layout]) === groupResource(type))
    : undefined;
}

/** `publishesNotReady` is the Service's `publishNotReadyAddresses`. */
export function editEntries(
  object: Editable,
  layout: Layout,
  editor: EntryEditor,
  publishesNotReady: boolean,
): Editable {
  return layout === "slice"
    ? object.editEach(SLICE.endpoints, (endpoint) => editEndpoint(endpoint, editor, publishesNotReady))
    : object.editEach(ENDPOINTS.subsets, (subset) => editSubset(subset, editor, publishesNotReady));
}

function editFor(
  entry: Editable,
  fields: Record<"targetRef" | "nodeName", Field>,
  address: string,
  editor: EntryEditor,
): EntryEdit | undefined {
  const uid = entry.message(fields.targetRef).string(OBJECT_REFERENCE.uid);
  return uid && isIP(address) ? editor({ uid, node: entry.string(fields.nodeName), address }) : undefined;
}

function editEndpoint(endpoint: Editable, editor: EntryEditor, publishesNotReady: boolean): Editable | undefined {
  const [before = ""] = endpoint.strings(SLICE_ENDPOINT.addresses);
  const edit = editFor(endpoint, SLICE_ENDPOINT, before, editor);
  if (!edit) return endpoint;
  const { address, ready } = edit;
  const moved =
    address === before ? endpoint : address ? endpoint.setList(SLICE_ENDPOINT.addresses, [address]) : undefined;
  const edited =
    ready === undefined
      ? moved
      : moved?.edit(SLICE_ENDPOINT.conditions, (it) => withReadiness(it, ready, publishesNotReady));
  if (edited !== endpoint) edit.onChange();
  return edited;
}

/** Sets the conditions as the EndpointSlice controller would. `terminating` stays, as only the cloud knows it. */
function withReadiness(conditions: Editable, serving: boolean, publishesNotReady: boolean): Editable {
  const wasReady = conditions.boolean(SLICE_CONDITIONS.ready) ?? true;
  const wasServing = conditions.boolean(SLICE_CONDITIONS.serving) ?? wasReady;
  const ready =
    publishesNotReady || (wasReady && !wasServing) || (serving && !conditions.boolean(SLICE_CONDITIONS.terminating));
  if (ready === wasReady && serving === wasServing) return conditions;
  return conditions.set(SLICE_CONDITIONS.ready, ready).set(SLICE_CONDITIONS.serving, serving);
}

function editSubset(subset: Editable, editor: EntryEditor, publishesNotReady: boolean): Editable | undefined {
  const [ready, notReady]: [Editable[], Editable[]] = [[], []];
  let isChanged = false;
  for (const wasReady of [true, false]) {
    for (const entry of subset.messages(wasReady ? SUBSET.addresses : SUBSET.notReadyAddresses)) {
      const before = entry.string(SUBSET_ADDRESS.ip);
      const edit = editFor(entry, SUBSET_ADDRESS, before, editor);
      const address = edit ? edit.address : before;
      const isReady = publishesNotReady ? wasReady : (edit?.ready ?? wasReady);
      if (address !== undefined)
        (isReady ? ready : notReady).push(edit ? entry.set(SUBSET_ADDRESS.ip, address) : entry);
      if (address === before && isReady === wasReady) continue;
      isChanged = true;
      edit?.onChange();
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
