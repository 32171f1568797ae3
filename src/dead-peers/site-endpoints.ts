/** Reads the cached Services that have endpoints on the pool's nodes. */
import { isIP } from "node:net";
import { SERVICE_LABEL, scopeOf } from "../filters/index.js";
import {
  type Editable,
  ENDPOINTS,
  type Field,
  keyOf,
  METADATA,
  OBJECT,
  type RawObject,
  readItem,
  SLICE,
  SLICE_CONDITIONS,
  SLICE_ENDPOINT,
  SLICE_PORT,
  SUBSET,
  SUBSET_ADDRESS,
  SUBSET_PORT,
} from "../kube/index.js";
import type { IndexedView, Layout } from "../overlay/index.js";

export interface Endpoint {
  node: string;
  address: string;
  /** Its first TCP port, if it has one. */
  port: number | undefined;
  /** It is ready, or is terminating and still serves. */
  isServing: boolean;
}

/** The endpoints among which a client chooses: a Service's Endpoints object, or all its slices of one IP family. */
export interface EndpointGroup {
  key: string;
  /** As `namespace/name`. */
  service: string;
  /** The topology filter hides its endpoints at other sites. */
  isPoolScoped: boolean;
  endpoints: Endpoint[];
}

/** In each list, the first view that has a Service decides. */
export type SiteViews = Record<Layout | "services", IndexedView[]>;

/** The groups that mention one of `nodes`. Other namespaces are not parsed. */
export function groupsOn(nodes: ReadonlySet<string>, views: SiteViews): EndpointGroup[] {
  const groups = new Map<string, EndpointGroup>();
  for (const layout of ["slice", "endpoints"] as const) {
    for (const { items, representation } of views[layout]) {
      const decided = new Set(groups.keys());
      const namespaces = new Set(items.filter((item) => mentionsAny(item, nodes)).map(({ namespace }) => namespace));
      for (const item of items.filter(({ namespace }) => namespaces.has(namespace))) {
        const object = readItem(item, representation);
        const key = groupKeyOf(item, object, layout);
        if (decided.has(key)) continue;
        const service = serviceOf(item, object, layout);
        const group = groups.get(key) ?? { key, service, isPoolScoped: false, endpoints: [] };
        group.endpoints.push(...(layout === "slice" ? endpointsOfSlice(object) : endpointsOfSubsets(object)));
        groups.set(key, group);
      }
    }
  }
  const found = [...groups.values()].filter(({ endpoints }) => endpoints.some(({ node }) => nodes.has(node)));
  const poolScoped = poolScopedAmong(new Set(found.map(({ service }) => service)), views.services);
  return found.map((group) => ({ ...group, isPoolScoped: poolScoped.has(group.service) }));
}

export function groupKeyOf(item: RawObject, object: Editable, layout: Layout): string {
  return `${serviceOf(item, object, layout)} ${layout === "slice" ? object.string(SLICE.addressType) : layout}`;
}

/** A quick test that saves parsing most objects. JSON and protobuf both hold a node's name as plain text. */
export function mentionsAny({ raw }: RawObject, nodes: Iterable<string>): boolean {
  for (const node of nodes) if (raw.includes(node)) return true;
  return false;
}

function serviceOf({ namespace, name }: RawObject, object: Editable, layout: Layout): string {
  const label = layout === "slice" && object.message(OBJECT.metadata).stringMap(METADATA.labels).get(SERVICE_LABEL);
  return keyOf({ namespace, name: label || name });
}

function poolScopedAmong(services: Set<string>, views: IndexedView[]): Set<string> {
  const [undecided, poolScoped] = [new Set(services), new Set<string>()];
  for (const { items, representation } of views)
    for (const item of items)
      if (undecided.delete(keyOf(item)) && scopeOf(item, representation) === "pool") poolScoped.add(keyOf(item));
  return poolScoped;
}

function endpointsOfSlice(slice: Editable): Endpoint[] {
  const port = firstTcpPort(slice.messages(SLICE.ports), SLICE_PORT);
  return slice.messages(SLICE.endpoints).map((endpoint) => {
    const conditions = endpoint.message(SLICE_ENDPOINT.conditions);
    const [address = ""] = endpoint.strings(SLICE_ENDPOINT.addresses);
    return {
      node: endpoint.string(SLICE_ENDPOINT.nodeName),
      address,
      // A slice may hold host names, and a probe must not wait for DNS.
      port: isIP(address) ? port : undefined,
      isServing: (conditions.boolean(SLICE_CONDITIONS.ready) ?? true) || !!conditions.boolean(SLICE_CONDITIONS.serving),
    };
  });
}

function endpointsOfSubsets(endpoints: Editable): Endpoint[] {
  return endpoints.messages(ENDPOINTS.subsets).flatMap((subset) =>
    [SUBSET.addresses, SUBSET.notReadyAddresses].flatMap((list) =>
      subset.messages(list).map((entry) => ({
        node: entry.string(SUBSET_ADDRESS.nodeName),
        address: entry.string(SUBSET_ADDRESS.ip),
        port: firstTcpPort(subset.messages(SUBSET.ports), SUBSET_PORT),
        isServing: list === SUBSET.addresses,
      })),
    ),
  );
}

function firstTcpPort(ports: Editable[], fields: Record<"port" | "protocol", Field>): number | undefined {
  const port = ports.find((each) => ["TCP", ""].includes(each.string(fields.protocol)))?.integer(fields.port);
  // The API server does not check the number of a slice's port.
  return port !== undefined && port > 0 && port < 2 ** 16 ? port : undefined;
}
