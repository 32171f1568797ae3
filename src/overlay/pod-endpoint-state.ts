import { parseAddress } from "./addresses.js";

/** Several times the pods of the largest node, which leaves room for those that were deleted lately. */
export const MAX_PODS_OF_A_NODE = 1_000;

/** What a node knows of one of its pods, and the cloud may not. It is stored and shared as JSON. */
export interface PodEndpointState {
  namespace: string;
  name: string;
  uid: string;
  /** One for each family. With none, the pod is in no Service. */
  addresses: string[];
  /** Nothing leaves the endpoint's readiness as it is. */
  ready?: boolean | undefined;
  /** Then it shares its address, and takes it from no one. */
  hostNetwork: boolean;
  /** The addresses that the cloud had. */
  former: string[];
  /** Of two pods with one address, the higher has it. Zero for a fact that only repeats the cached pod. */
  claim: number;
  /** Once the cloud has caught up: the last resourceVersion of an object that may still lack this. */
  until?: number | undefined;
}

/** Those that are sound, out of what another hub wrote. */
export function soundFacts(value: unknown): PodEndpointState[] {
  return Array.isArray(value) ? value.slice(0, MAX_PODS_OF_A_NODE).filter(isFact) : [];
}

function isFact(value: unknown): value is PodEndpointState {
  const { namespace, name, uid, addresses, former, ready, claim, until } = (value ?? {}) as Record<string, unknown>;
  const areAddresses = (list: unknown): boolean =>
    Array.isArray(list) && list.length <= 2 && list.every((address) => address && parseAddress(address) === address);
  return (
    [namespace, name, uid].every((text) => typeof text === "string" && text !== "") &&
    [addresses, former].every(areAddresses) &&
    typeof (ready ?? false) === "boolean" &&
    [claim, until ?? 0].every(Number.isSafeInteger)
  );
}
