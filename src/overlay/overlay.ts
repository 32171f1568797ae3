import { SERVICE_LABEL } from "../filters/index.js";
import { editItem, keyOf, METADATA, OBJECT, type RawObject, type Representation } from "../kube/index.js";
import { inFamilyOf } from "./addresses.js";
import { type Entry, type EntryEdit, editEntries, type Layout } from "./endpoints.js";
import type { PodEndpointState } from "./pod-endpoint-state.js";

const MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by";
const BUILT_IN_MANAGER = "endpointslice-controller.k8s.io";

/** One object with the overlay applied. */
export interface OverlayResult {
  item: RawObject;
  /** The states of the pods that the object refers to. */
  referenced: PodEndpointState[];
  /** The states from which the original object differed. */
  differing: PodEndpointState[];
}

interface NodeStates {
  byUid: Map<string, PodEndpointState>;
  /** The current owner of each address. */
  owners: Map<string, PodEndpointState>;
}

/** An immutable snapshot of all pod states, grouped by the node that reported them. */
export class Overlay {
  readonly states: ReadonlySet<PodEndpointState>;
  private readonly nodes = new Map<string, NodeStates>();
  private readonly mayAffect: (item: RawObject) => boolean;
  private readonly results = new WeakMap<RawObject, OverlayResult>();

  constructor(
    private readonly nodeName: string,
    readonly byNode: ReadonlyMap<string, readonly PodEndpointState[]> = new Map(),
    /** The Services with `publishNotReadyAddresses`, by `namespace/name`. */
    readonly notReadyPublishers: ReadonlySet<string> = new Set(),
  ) {
    for (const [node, states] of byNode) {
      const claimants = states.filter(({ hostNetwork }) => !hostNetwork).sort((a, b) => a.claim - b.claim);
      const owners = new Map(claimants.flatMap((state) => state.addresses.map((address) => [address, state] as const)));
      this.nodes.set(node, { byUid: new Map(states.map((state) => [state.uid, state])), owners });
    }
    this.states = new Set([...byNode.values()].flat());
    this.mayAffect = mentionsAny([...this.states]);
  }

  apply(item: RawObject, representation: Representation, layout: Layout): OverlayResult {
    const known = this.results.get(item);
    if (known) return known;
    const result: OverlayResult = { item, referenced: [], differing: [] };
    if (!this.mayAffect(item)) return result;
    result.item = editItem(item, representation, (object) => {
      const labels = object.message(OBJECT.metadata).stringMap(METADATA.labels);
      const isBuiltIn = (labels.get(MANAGER_LABEL) ?? BUILT_IN_MANAGER) === BUILT_IN_MANAGER;
      const name = layout === "slice" ? (labels.get(SERVICE_LABEL) ?? "") : item.name;
      const publishesNotReady = this.notReadyPublishers.has(keyOf({ namespace: item.namespace, name }));
      return editEntries(
        object,
        layout,
        (entry) => this.editOf(entry, item.version, isBuiltIn, result),
        publishesNotReady,
      );
    });
    this.results.set(item, result);
    return result;
  }

  private editOf(
    { uid, node, address }: Entry,
    version: number,
    isBuiltIn: boolean,
    result: OverlayResult,
  ): EntryEdit | undefined {
    // A node's states apply only to endpoints on that node.
    const known = this.nodes.get(node || this.nodeName);
    const applies = (state: PodEndpointState | undefined): state is PodEndpointState =>
      state !== undefined && version <= (state.until ?? Infinity);
    const state = known?.byUid.get(uid);
    if (!applies(state)) {
      const owner = known?.owners.get(address);
      if (!applies(owner) || owner.uid === uid) return undefined;
      return { address: undefined, ready: undefined, onChange: () => result.differing.push(owner) };
    }
    // Another controller may list the pod's address on a second network, which kubelet does not report.
    if (!isBuiltIn && !state.former.includes(address) && !state.addresses.includes(address)) return undefined;
    result.referenced.push(state);
    const own = state.addresses.filter((one) => state.hostNetwork || known?.owners.get(one) === state);
    return { address: inFamilyOf(address, own), ready: state.ready, onChange: () => result.differing.push(state) };
  }
}

/** A quick test that saves parsing most objects. JSON and protobuf both hold UIDs and addresses as plain text. */
function mentionsAny(states: PodEndpointState[]): (item: RawObject) => boolean {
  if (states.length === 0) return () => false;
  const texts = new Set(states.flatMap(({ uid, addresses }) => [uid, ...addresses]));
  const pattern = new RegExp([...texts].map((text) => text.replace(/[^\w:-]/g, "\\$&")).join("|"));
  return ({ raw }) => pattern.test(raw.toString("latin1"));
}
