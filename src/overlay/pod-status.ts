/** Edits the parts of a pod's status that service discovery and network policy depend on. */
import { CONDITION, type Editable, type Field, OBJECT, POD_IP, POD_SPEC, POD_STATUS } from "../kube/index.js";
import { areSame } from "./addresses.js";
import { addressesOf } from "./parsed-pod.js";
import type { PodEndpointState } from "./pod-endpoint-state.js";

/** These hold in every pod that is ready. */
const IMPLIED_BY_READY = ["ContainersReady", "Initialized", "PodReadyToStartContainers"];

export type PodStatus = Pick<PodEndpointState, "addresses" | "ready" | "phase" | "hostAddresses">;

export function withStatus(pod: Editable, { addresses, ready, phase, hostAddresses = [] }: PodStatus): Editable {
  const hasGates = pod.message(OBJECT.spec).messages(POD_SPEC.readinessGates).length > 0;
  // Release 0.1.0 tells its pool no phase.
  const knownPhase = phase || (ready ? "Running" : "");
  return pod.edit(OBJECT.status, (before) => {
    let status = withAddresses(before, POD_STATUS.podIP, POD_STATUS.podIPs, addresses);
    if (hostAddresses.length > 0) status = withAddresses(status, POD_STATUS.hostIP, POD_STATUS.hostIPs, hostAddresses);
    if (knownPhase) status = status.set(POD_STATUS.phase, knownPhase);
    return ready === undefined ? status : withReadiness(status, ready, hasGates);
  });
}

function withAddresses(status: Editable, first: Field, all: Field, addresses: string[]): Editable {
  if (areSame(addressesOf(status, first, all), addresses)) return status;
  if (addresses[0] === undefined) return status.remove(first).remove(all);
  const entries = addresses.map((address) => status.blank().set(POD_IP.ip, address));
  return status.set(first, addresses[0]).setList(all, entries);
}

function withReadiness(status: Editable, ready: boolean, hasGates: boolean): Editable {
  const value = ready ? "True" : "False";
  const current = status.messages(POD_STATUS.conditions).find((it) => it.string(CONDITION.type) === "Ready");
  if ((current?.string(CONDITION.status) === "True") === ready) return status;
  // With a readiness gate, a pod can be unready while its containers are ready.
  const types = ["Ready", ...(ready ? IMPLIED_BY_READY : hasGates ? [] : ["ContainersReady"])];
  return status
    .append(POD_STATUS.conditions, ...(current ? [] : [status.blank().set(CONDITION.type, "Ready")]))
    .editEach(POD_STATUS.conditions, (condition) =>
      types.includes(condition.string(CONDITION.type)) && condition.string(CONDITION.status) !== value
        ? condition.set(CONDITION.status, value).remove(CONDITION.reason).remove(CONDITION.message)
        : condition,
    );
}
