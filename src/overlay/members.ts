/** Decides which Services select a pod, and which object holds each of its endpoints. */
import { isIP } from "node:net";
import { keyOf } from "../kube/index.js";
import type { Layout } from "./endpoints.js";
import { type PodEndpointState, type PodTraits, portName } from "./pod-endpoint-state.js";
import { type Port, portsKey } from "./ports.js";
import type { ParsedService, ParsedSlice, ServiceIndex, ServiceSlices } from "./service-index.js";

/** The EndpointSlice controller's default for `--max-endpoints-per-slice`. */
const FULL_SLICE = 100;

/** One address of a pod in one Service. */
export interface Member {
  state: PodEndpointState;
  traits: PodTraits;
  node: string;
  address: string;
  service: ParsedService;
  /** The Service's ports as this pod resolves them. */
  ports: Port[];
}

/** A pod state, with its node and the addresses that no other pod has taken. */
export type LocatedState = Pick<Member, "state" | "node"> & { addresses: string[] };

/** The members that each object must have, by `namespace/name`. */
export type Members = Record<Layout, Map<string, Member[]>>;

export function placeMembers(pods: LocatedState[], index: ServiceIndex): Members {
  const members: Members = { slice: new Map(), endpoints: new Map() };
  const place = (layout: Layout, name: string, member: Member): void => {
    const key = keyOf({ namespace: member.state.namespace, name });
    members[layout].set(key, [...(members[layout].get(key) ?? []), member]);
  };
  // Sorted, so that a pod's readiness does not change the order of the endpoints.
  for (const pod of pods.sort((a, b) => (a.state.uid < b.state.uid ? -1 : 1))) {
    for (const member of membersOf(pod, index)) {
      const { service, state, traits, address, ports } = member;
      const slice = sliceFor(member, index.in(state.namespace).slices.get(service.name));
      if (slice) place("slice", slice.name, member);
      const isListed = service.publishesNotReady || !traits.terminating;
      const hasPorts = ports.length > 0 || service.ports.length === 0;
      if (isListed && hasPorts && familyOf(address) === service.families[0]) place("endpoints", service.name, member);
    }
  }
  return members;
}

function membersOf({ state, node, addresses }: LocatedState, index: ServiceIndex): Member[] {
  const { traits } = state;
  if (!traits) return [];
  return [...index.in(state.namespace).services.values()]
    .filter(({ selector }) => selector.size > 0 && [...selector].every(([key, value]) => traits.labels[key] === value))
    .flatMap((service) =>
      addresses
        .filter((address) => service.families.includes(familyOf(address)))
        .map((address) => ({ state, traits, node, address, service, ports: resolvePorts(service, traits) })),
    );
}

/** As in the controllers, a port whose name the pod lacks is left out. */
function resolvePorts(service: ParsedService, traits: PodTraits): Port[] {
  return service.ports.flatMap(({ target, ...rest }) => {
    const port = typeof target === "number" ? target : traits.ports[portName(target, rest.protocol)];
    return port ? { port, ...rest } : [];
  });
}

/** The slice that has the pod already, or else the one that the controller would choose. */
function sliceFor({ state, address, ports }: Member, known: ServiceSlices | undefined): ParsedSlice | undefined {
  const slices = known?.slices.filter(({ family }) => family === familyOf(address)) ?? [];
  const holder = slices.find(({ uids }) => uids.includes(state.uid));
  // If slices from after the handover lack the pod, the cloud has removed it.
  if (holder || (known?.checkpoint ?? 0) >= (state.until ?? Infinity)) return holder;
  const key = portsKey(ports);
  const fitting = slices.filter((slice) => slice.portsKey === key).sort((a, b) => b.uids.length - a.uids.length);
  return (
    fitting.find(({ uids }) => uids.length < FULL_SLICE) ??
    fitting.at(-1) ??
    slices.find(({ uids }) => uids.length === 0) ??
    slices[0]
  );
}

function familyOf(address: string): string {
  return `IPv${isIP(address)}`;
}
