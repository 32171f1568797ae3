import { SERVICE_LABEL } from "../filters/index.js";
import { editItem, keyOf, METADATA, OBJECT, type RawObject, type Representation } from "../kube/index.js";
import { inFamilyOf } from "./addresses.js";
import { type Entry, editEntries, type Layout, type Ruling } from "./endpoints.js";
import type { PodEndpointState } from "./pod-endpoint-state.js";

const MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by";
const STOCK_MANAGER = "endpointslice-controller.k8s.io";

/** One object with the facts laid over it. */
export interface Laid {
  item: RawObject;
  /** The facts whose pods it names. */
  named: PodEndpointState[];
  /** The facts that it lacked. */
  lacked: PodEndpointState[];
}

interface NodeFacts {
  byUid: Map<string, PodEndpointState>;
  /** Who has each address now. */
  owners: Map<string, PodEndpointState>;
}

/** All that is known at one moment, by the node that says so. It never changes. */
export class Overlay {
  readonly facts: ReadonlySet<PodEndpointState>;
  private readonly nodes = new Map<string, NodeFacts>();
  private readonly concerns: (item: RawObject) => boolean;
  private readonly laid = new WeakMap<RawObject, Laid>();

  constructor(
    private readonly nodeName: string,
    readonly byNode: ReadonlyMap<string, readonly PodEndpointState[]> = new Map(),
    /** The Services with `publishNotReadyAddresses`, by `namespace/name`. */
    readonly publishingAll: ReadonlySet<string> = new Set(),
  ) {
    for (const [node, facts] of byNode) {
      const claimants = facts.filter(({ hostNetwork }) => !hostNetwork).sort((a, b) => a.claim - b.claim);
      const owners = new Map(claimants.flatMap((fact) => fact.addresses.map((address) => [address, fact] as const)));
      this.nodes.set(node, { byUid: new Map(facts.map((fact) => [fact.uid, fact])), owners });
    }
    this.facts = new Set([...byNode.values()].flat());
    this.concerns = mentionsAny([...this.facts]);
  }

  lay(item: RawObject, representation: Representation, layout: Layout): Laid {
    const known = this.laid.get(item);
    if (known) return known;
    const laid: Laid = { item, named: [], lacked: [] };
    if (!this.concerns(item)) return laid;
    laid.item = editItem(item, representation, (object) => {
      const labels = object.message(OBJECT.metadata).stringMap(METADATA.labels);
      const isStock = (labels.get(MANAGER_LABEL) ?? STOCK_MANAGER) === STOCK_MANAGER;
      const name = layout === "slice" ? (labels.get(SERVICE_LABEL) ?? "") : item.name;
      const publishesAll = this.publishingAll.has(keyOf({ namespace: item.namespace, name }));
      return editEntries(object, layout, (entry) => this.rule(entry, item.version, isStock, laid), publishesAll);
    });
    this.laid.set(item, laid);
    return laid;
  }

  /** Picks the objects that `other` shows otherwise. */
  differenceFrom(other: Overlay, layout: Layout): (item: RawObject, representation: Representation) => boolean {
    const all = [...this.facts, ...other.facts];
    const changed = all.filter((fact) => this.facts.has(fact) !== other.facts.has(fact));
    // A pod also loses or regains its address by another pod's fact.
    const moved = new Set(changed.flatMap(({ addresses }) => addresses));
    const rivals = all.filter(({ addresses }) => addresses.some((address) => moved.has(address)));
    const mayDiffer = mentionsAny(this.publishingAll === other.publishingAll ? [...changed, ...rivals] : all);
    return (item, representation) =>
      mayDiffer(item) &&
      !this.lay(item, representation, layout).item.raw.equals(other.lay(item, representation, layout).item.raw);
  }

  private rule({ uid, node, address }: Entry, version: number, isStock: boolean, laid: Laid): Ruling | undefined {
    // A node speaks only for endpoints that are on it.
    const known = this.nodes.get(node || this.nodeName);
    const holds = (fact: PodEndpointState | undefined): fact is PodEndpointState =>
      fact !== undefined && version <= (fact.until ?? Infinity);
    const fact = known?.byUid.get(uid);
    if (!holds(fact)) {
      const owner = known?.owners.get(address);
      if (!holds(owner) || owner.uid === uid) return undefined;
      return { address: undefined, ready: undefined, onChange: () => laid.lacked.push(owner) };
    }
    // Another controller may list the pod's address on a second network, of which kubelet says nothing.
    if (!isStock && !fact.former.includes(address) && !fact.addresses.includes(address)) return undefined;
    laid.named.push(fact);
    const own = fact.addresses.filter((one) => fact.hostNetwork || known?.owners.get(one) === fact);
    return { address: inFamilyOf(address, own), ready: fact.ready, onChange: () => laid.lacked.push(fact) };
  }
}

/** Both encodings hold a UID or an address as plain text, so most of a large cluster's objects need no parsing. */
function mentionsAny(facts: PodEndpointState[]): (item: RawObject) => boolean {
  if (facts.length === 0) return () => false;
  const words = new Set(facts.flatMap(({ uid, addresses }) => [uid, ...addresses]));
  const pattern = new RegExp([...words].map((word) => word.replace(/[^\w:-]/g, "\\$&")).join("|"));
  return ({ raw }) => pattern.test(raw.toString("latin1"));
}
