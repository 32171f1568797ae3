/** Decides who is in a pool, and who may still be using one of its generations. */
import { isDeepStrictEqual } from "node:util";
import type { PoolMember } from "../../pool-api/index.js";
import { fieldsOf, type PoolNode } from "./pool-nodes.js";
import { emptyState, generationsOf, type Holder, newToken, type PoolState } from "./state.js";
import type { PoolView } from "./view.js";

/** Every member's Node lists all the others, so the cost of a pool grows with its square. */
export const MAX_MEMBERS = 250;

/** If the state was deleted, its hubs may still use a generation. Their annotations can only make the pool wait. */
export function firstState(pool: string, view: PoolView): PoolState {
  const former = view.labelled.flatMap(({ name, addresses: [address], assignment }): Holder[] => {
    const fields = fieldsOf(assignment);
    return address && fields.pool === pool && fields.current ? [{ node: name, address, token: newToken() }] : [];
  });
  return { ...emptyState(pool), former };
}

export function isAdmitted(state: PoolState, node: string): boolean {
  return state.admitted.some((member) => member.node === node);
}

/** Changes `state` in place. */
export function updateMembership(state: PoolState, view: PoolView): void {
  admit(state, view);
  for (const generation of generationsOf(state)) {
    const isNew = ({ node }: PoolMember): boolean =>
      view.isRequesting(node, generation.id) && !generation.holders.some((holder) => holder.node === node);
    generation.holders.push(...state.admitted.filter(isNew).map((member) => ({ ...member })));
  }
  if (state.current) {
    state.current.holders = state.current.holders.map((holder) => {
      const member = state.admitted.find(({ node }) => node === holder.node);
      return member ? { ...member } : withRelease({ token: newToken(), ...holder }, view.node(holder.node));
    });
  }
  // A hub can name the current generation only after it has left all earlier ones.
  const hasMovedOn = ({ node }: Holder): boolean =>
    state.current !== undefined && view.node(node)?.acknowledgement?.using === state.current.id;
  state.former = state.former.filter((each) => !hasMovedOn(each) && !withRelease(each, view.node(each.node)).release);
}

function admit(state: PoolState, view: PoolView): void {
  const known = new Map(state.admitted.map(({ node, address }) => [node, address]));
  const admitted: PoolMember[] = [];
  const excluded: PoolState["excluded"] = [];
  const knownFirst = [...view.labelled].sort(
    (a, b) => Number(known.has(b.name)) - Number(known.has(a.name)) || byName(a.name, b.name),
  );
  for (const { name: node, addresses, isFenced, acknowledgement } of knownFirst) {
    // A member keeps its address while its Node lists it in another order, or lists none.
    const address = addresses.find((each) => each === known.get(node)) ?? addresses[0] ?? known.get(node);
    if (isFenced) excluded.push({ node, reason: "fenced" });
    else if (!address) excluded.push({ node, reason: "no-address" });
    else if (acknowledgement?.ownEtcd) excluded.push({ node, reason: "own-etcd", address });
    else if (admitted.length >= MAX_MEMBERS) excluded.push({ node, reason: "too-many" });
    else admitted.push({ node, address });
  }
  for (const list of [admitted, excluded]) list.sort((a, b) => byName(a.node, b.node));
  if (!isDeepStrictEqual(admitted, state.admitted)) state.changedAt = view.now;
  Object.assign(state, { admitted, excluded });
}

/** A fence counts while its taint is there, or if the Node was deleted with it. A deletion alone releases nothing. */
function withRelease(holder: Holder, node: PoolNode | undefined): Holder {
  if (!node || holder.release === "confirmed") return holder;
  const { release: _, ...rest } = holder;
  const isConfirmed = node.acknowledgement?.confirmed.split(",").some((token) => token === holder.token);
  if (isConfirmed) return { ...rest, release: "confirmed" };
  return node.isFenced ? { ...rest, release: "fenced" } : rest;
}

export function byName(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}
