/** Writes the entries that the endpoint controllers would write for a pod. */
import {
  type Editable,
  ENDPOINTS,
  type Field,
  HINT,
  OBJECT_REFERENCE,
  SLICE,
  SLICE_CONDITIONS,
  SLICE_ENDPOINT,
  SLICE_HINTS,
  SLICE_PORT,
  SUBSET,
  SUBSET_ADDRESS,
  SUBSET_PORT,
} from "../kube/index.js";
import type { Member } from "./members.js";
import { portMessages, portsKey, portsKeyOf } from "./ports.js";

const PREFERS_NODE = "PreferSameNode";
const PREFERS_ZONE = ["PreferClose", "PreferSameZone", PREFERS_NODE];

/**
 * Returns the slice with the members that have its ports, and then a new slice for each other set of ports. A
 * placeholder, which is the empty slice of a Service with no endpoints, takes the first member's ports.
 */
export function addToSlice(slice: Editable, members: Member[], isPlaceholder: boolean): [Editable, ...Editable[]] {
  const groups = new Map<string, Member[]>();
  for (const member of members)
    groups.set(portsKey(member.ports), [...(groups.get(portsKey(member.ports)) ?? []), member]);
  const blank = slice.blank();
  const endpointsOf = (group: Member[]): Editable[] => group.map((member) => sliceEndpoint(blank, member));
  const ownKey = portsKeyOf(slice.messages(SLICE.ports), SLICE_PORT);
  const fitting = groups.get(ownKey) ?? [];
  groups.delete(ownKey);
  const [first, ...rest] = [...groups.values()].map((group) =>
    slice
      .setList(SLICE.endpoints, endpointsOf(group))
      .setList(SLICE.ports, portMessages(blank, group[0]?.ports ?? [], SLICE_PORT)),
  );
  if (first && isPlaceholder && fitting.length === 0) return [first, ...rest];
  return [slice.append(SLICE.endpoints, ...endpointsOf(fitting)), ...(first ? [first, ...rest] : [])];
}

/** Puts each member into the subset with its ports, which may be a new one. */
export function addToEndpoints(endpoints: Editable, members: Member[]): Editable {
  if (members.length === 0) return endpoints;
  const blank = endpoints.blank();
  const subsets = endpoints.messages(ENDPOINTS.subsets);
  for (const member of members) {
    const { address, ports, service, state } = member;
    const found = subsets.findIndex((it) => portsKeyOf(it.messages(SUBSET.ports), SUBSET_PORT) === portsKey(ports));
    const subset = subsets[found] ?? blank.setList(SUBSET.ports, portMessages(blank, ports, SUBSET_PORT));
    subsets[found < 0 ? subsets.length : found] = subset.append(
      state.ready || service.publishesNotReady ? SUBSET.addresses : SUBSET.notReadyAddresses,
      withPod(blank.set(SUBSET_ADDRESS.ip, address), SUBSET_ADDRESS, member),
    );
  }
  return endpoints.setList(ENDPOINTS.subsets, subsets);
}

/**
 * Gives hints to the ready endpoints that lack them, if the Service has any. One such endpoint would make kube-proxy
 * ignore all hints, and send requests to sites that are out of reach.
 */
export function withHints(slice: Editable, trafficDistribution: string, hasHints: boolean): Editable {
  if (!hasHints && !PREFERS_ZONE.includes(trafficDistribution)) return slice;
  return slice.editEach(SLICE.endpoints, (endpoint) => {
    const isReady = endpoint.message(SLICE_ENDPOINT.conditions).boolean(SLICE_CONDITIONS.ready) ?? true;
    if (!isReady || isHinted(endpoint)) return endpoint;
    const named = (name: string): Editable[] => (name ? [endpoint.blank().set(HINT.name, name)] : []);
    const node = trafficDistribution === PREFERS_NODE ? endpoint.string(SLICE_ENDPOINT.nodeName) : "";
    return endpoint.edit(SLICE_ENDPOINT.hints, (hints) =>
      hints
        .setList(SLICE_HINTS.forZones, named(endpoint.string(SLICE_ENDPOINT.zone)))
        .setList(SLICE_HINTS.forNodes, named(node)),
    );
  });
}

export function isHinted(endpoint: Editable): boolean {
  const hints = endpoint.message(SLICE_ENDPOINT.hints);
  return Object.values(SLICE_HINTS).some((field) => hints.messages(field).length > 0);
}

function sliceEndpoint(blank: Editable, member: Member): Editable {
  const { address, service, state, traits } = member;
  const serving = state.ready === true;
  const conditions = blank
    .set(SLICE_CONDITIONS.ready, service.publishesNotReady || (serving && !traits.terminating))
    .set(SLICE_CONDITIONS.serving, serving)
    .set(SLICE_CONDITIONS.terminating, traits.terminating);
  const endpoint = blank.setList(SLICE_ENDPOINT.addresses, [address]).set(SLICE_ENDPOINT.conditions, conditions);
  return withPod(traits.zone ? endpoint.set(SLICE_ENDPOINT.zone, traits.zone) : endpoint, SLICE_ENDPOINT, member);
}

function withPod(
  entry: Editable,
  fields: Record<"targetRef" | "nodeName" | "hostname", Field>,
  { state, traits, node, service }: Member,
): Editable {
  const reference = entry
    .blank()
    .set(OBJECT_REFERENCE.kind, "Pod")
    .set(OBJECT_REFERENCE.namespace, state.namespace)
    .set(OBJECT_REFERENCE.name, state.name)
    .set(OBJECT_REFERENCE.uid, state.uid);
  const located = entry.set(fields.targetRef, reference).set(fields.nodeName, node);
  return traits.hostname && traits.subdomain === service.name ? located.set(fields.hostname, traits.hostname) : located;
}
