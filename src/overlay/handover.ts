/** Decides when the cloud's version of a pod's endpoints takes over from the overlay's state. */
import { areSame } from "./addresses.js";
import type { ParsedPod } from "./parsed-pod.js";
import type { PodEndpointState } from "./pod-endpoint-state.js";

/** Agreement may date from before the outage, so it counts only after one round of kubelet's retries. */
export const SETTLE_MS = 15_000;
/** Six rounds of kubelet's retries. A kubelet that sends no status for this long is down, so the cloud wins. */
export const KUBELET_SILENCE_MS = 60_000;
/** No controller is this slow, so a difference that remains is intended. Old events are also gone by then. */
export const MAX_HANDOVER_MS = 10 * 60_000;

/** What is known about one state while the link is up. No duration starts before the link returned. */
export interface HandoverInputs {
  /** Some EndpointSlice or Endpoints object differs from the state. */
  objectsDiffer: boolean;
  /** Some such object refers to the pod. */
  isReferenced: boolean;
  /** The cloud's pod has the state's addresses and readiness. */
  podAgrees: boolean;
  /** How long the pod and all objects have agreed with the state. */
  agreedMs: number;
  /** The time since the state last changed. */
  ageMs: number;
  /** The time since kubelet last sent any pod's status. */
  silenceMs: number;
}

/** A `caught-up` state still applies to older objects, which come from replayed events and from lagging peers. */
export type HandoverDecision = "keep" | "caught-up" | "forget";

export function decideHandover(state: PodEndpointState, inputs: HandoverInputs): HandoverDecision {
  const { objectsDiffer, isReferenced, podAgrees, agreedMs, ageMs, silenceMs } = inputs;
  if (state.until !== undefined) return ageMs >= MAX_HANDOVER_MS ? "forget" : "keep";
  // Only kubelet can have told the cloud a new address, so there is nothing to wait for.
  const hasMoved = state.addresses.length > 0 && state.addresses.every((address) => !state.former.includes(address));
  if (!objectsDiffer && ((hasMoved && isReferenced) || (podAgrees && agreedMs >= SETTLE_MS))) return "caught-up";
  return ageMs >= MAX_HANDOVER_MS || (!podAgrees && silenceMs >= KUBELET_SILENCE_MS) ? "forget" : "keep";
}

export function agrees(state: PodEndpointState, pod: Pick<ParsedPod, "addresses" | "ready">): boolean {
  return areSame(state.addresses, pod.addresses) && state.ready === pod.ready;
}
