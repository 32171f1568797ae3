/** Reads the fields of a pod that decide its endpoints, and applies a status patch to them. */
import {
  CONDITION,
  OBJECT,
  POD_IP,
  POD_SPEC,
  POD_STATUS,
  type RawObject,
  type Representation,
  readItem,
} from "../kube/index.js";
import { onePerFamily, parseAddress } from "./addresses.js";

const STRATEGIC_MERGE = "application/strategic-merge-patch+json";
const MERGE = "application/merge-patch+json";
/** A pod that has ended keeps its address in its status, and another pod may have it by now. */
const ENDED: unknown[] = ["Succeeded", "Failed"];

export interface ParsedPod {
  namespace: string;
  name: string;
  uid: string;
  version: number;
  node: string;
  hostNetwork: boolean;
  addresses: string[];
  /** Undefined while the pod has no Ready condition. */
  ready: boolean | undefined;
}

type JsonObject = Record<string, unknown>;

class InvalidStatus extends Error {}

export function parsePod(item: RawObject, representation: Representation): ParsedPod {
  const pod = readItem(item, representation);
  const [spec, status] = [pod.message(OBJECT.spec), pod.message(OBJECT.status)];
  const listed = [
    status.string(POD_STATUS.podIP),
    ...status.messages(POD_STATUS.podIPs).map((it) => it.string(POD_IP.ip)),
  ];
  const ready = status.messages(POD_STATUS.conditions).find((it) => it.string(CONDITION.type) === "Ready");
  const hasEnded = ENDED.includes(status.string(POD_STATUS.phase));
  return {
    namespace: item.namespace,
    name: item.name,
    uid: item.uid,
    version: item.version,
    node: spec.string(POD_SPEC.nodeName),
    hostNetwork: spec.boolean(POD_SPEC.hostNetwork) ?? false,
    addresses: hasEnded ? [] : onePerFamily(listed.flatMap((text) => parseAddress(text) ?? [])),
    ready: ready && ready.string(CONDITION.status) === "True",
  };
}

/** Returns the pod after the patch, or undefined if the patch is for another pod or is not a valid status. */
export function applyStatusPatch(pod: ParsedPod, contentType: string, body: Buffer): ParsedPod | undefined {
  const type = contentType.split(";")[0]?.trim().toLowerCase();
  if (type !== STRATEGIC_MERGE && type !== MERGE) return undefined;
  try {
    const patch = objectOf(JSON.parse(body.toString()));
    if ((objectOf(patch.metadata ?? {}).uid ?? pod.uid) !== pod.uid) return undefined;
    const status = objectOf(patch.status);
    const addresses = addressesAfter(pod.addresses, status, type === STRATEGIC_MERGE);
    const ready = readinessAfter(pod.ready, status, type === STRATEGIC_MERGE);
    return { ...pod, addresses: ENDED.includes(status.phase) ? [] : addresses, ready };
  } catch (error) {
    if (error instanceof InvalidStatus || error instanceof SyntaxError) return undefined;
    throw error;
  }
}

function addressesAfter(before: string[], status: JsonObject, mergesLists: boolean): string[] {
  const { podIP, podIPs, "$setElementOrder/podIPs": order } = status;
  const addressesIn = (entries: JsonObject[]): string[] => entries.map(({ ip }) => parseAddress(ip) ?? invalid());
  const entries = entriesOf(podIPs);
  const deleted = addressesIn(entries.filter((entry) => entry.$patch === "delete"));
  const added = addressesIn(entries.filter((entry) => entry.$patch === undefined));
  const first = addressesIn((podIP ?? "") === "" ? [] : [{ ip: podIP }]);
  if (order !== undefined) return onePerFamily([...first, ...addressesIn(entriesOf(order))]);
  const replaces = podIPs === null || (podIPs !== undefined && !mergesLists) || entries.some(isReplacement);
  const remaining = replaces ? [] : before.filter((address) => !deleted.includes(address));
  return onePerFamily([...first, ...added, ...remaining]);
}

function readinessAfter(before: boolean | undefined, status: JsonObject, mergesLists: boolean): boolean | undefined {
  if (status.conditions === undefined) return before;
  const entries = entriesOf(status.conditions);
  const ready = entries.find(({ type }) => type === "Ready");
  if (ready?.status !== undefined) return typeof ready.status === "string" ? ready.status === "True" : invalid();
  const isRemoved =
    status.conditions === null || !mergesLists || entries.some(isReplacement) || ready?.$patch === "delete";
  // Otherwise only the timestamp changed, which means that readiness is back to what the cloud has.
  return isRemoved ? false : before;
}

function isReplacement(entry: JsonObject): boolean {
  return entry.$patch === "replace";
}

function objectOf(value: unknown): JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value) ? (value as JsonObject) : invalid();
}

function entriesOf(value: unknown): JsonObject[] {
  if (value === undefined || value === null) return [];
  return Array.isArray(value) ? value.map(objectOf) : invalid();
}

function invalid(): never {
  throw new InvalidStatus();
}
