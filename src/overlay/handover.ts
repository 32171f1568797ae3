/** When the cloud's version of a pod takes over from a fact. */
import { areSame } from "./addresses.js";
import type { PodEndpointState } from "./pod-endpoint-state.js";
import type { PodState } from "./pod-state.js";

/** Agreement may be left from before the outage. It counts once it has outlasted a round of kubelet's retries. */
export const SETTLE_MS = 15_000;
/** Six rounds of those retries. A kubelet that says nothing for so long is down, and the cloud knows best. */
export const KUBELET_SILENCE_MS = 60_000;
/** Far beyond any controller's delay: what still differs by then is meant to. It is also how long old events linger. */
export const MAX_HANDOVER_MS = 10 * 60_000;

/** All while the link is up. No duration reaches back beyond its return. */
export interface Evidence {
  /** Some slice or Endpoints object lacks the fact. */
  isLacked: boolean;
  /** Some object names the pod. */
  isNamed: boolean;
  /** The cloud's pod says what the fact says. */
  podAgrees: boolean;
  /** For how long the pod and all objects have agreed. */
  agreedMs: number;
  /** Since the fact last changed. */
  ageMs: number;
  /** Since kubelet last sent any pod's status. */
  silenceMs: number;
}

/** A fact that is `caught-up` still covers objects from before that moment: replayed events, and peers that lag. */
export type Verdict = "keep" | "caught-up" | "forget";

export function verdictOn(fact: PodEndpointState, evidence: Evidence): Verdict {
  const { isLacked, isNamed, podAgrees, agreedMs, ageMs, silenceMs } = evidence;
  if (fact.until !== undefined) return ageMs >= MAX_HANDOVER_MS ? "forget" : "keep";
  // Only kubelet can have told the cloud a new address, so there is nothing to wait for.
  const hasMoved = fact.addresses.length > 0 && fact.addresses.every((address) => !fact.former.includes(address));
  if (!isLacked && ((hasMoved && isNamed) || (podAgrees && agreedMs >= SETTLE_MS))) return "caught-up";
  return ageMs >= MAX_HANDOVER_MS || (!podAgrees && silenceMs >= KUBELET_SILENCE_MS) ? "forget" : "keep";
}

export function agrees(fact: PodEndpointState, pod: Pick<PodState, "addresses" | "ready">): boolean {
  return areSame(fact.addresses, pod.addresses) && fact.ready === pod.ready;
}
