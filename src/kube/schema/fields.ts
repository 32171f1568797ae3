/** The fields of built-in kinds that the hub reads or edits, by message. */
import type { Field } from "../codec/editable.js";

/** Takes each field's protobuf number under its JSON name. */
export function fieldsNumbered<Name extends string>(numbers: Record<Name, number>): Record<Name, Field> {
  const fields = Object.entries<number>(numbers).map(([name, number]) => [name, [name, number]]);
  return Object.fromEntries(fields);
}

export const OBJECT = fieldsNumbered({ metadata: 1, spec: 2, status: 3 });
export const METADATA = fieldsNumbered({ name: 1, namespace: 3, uid: 5, labels: 11, annotations: 12 });
export const OBJECT_REFERENCE = fieldsNumbered({ kind: 1, namespace: 2, name: 3, uid: 4 });

export const CONFIG_MAP = fieldsNumbered({ data: 2 });

export const POD_SPEC = fieldsNumbered({ containers: 2, initContainers: 20 });
export const CONTAINER = fieldsNumbered({ name: 1, env: 7 });
export const ENV_VAR = fieldsNumbered({ name: 1, value: 2, valueFrom: 3 });

export const SERVICE_SPEC = fieldsNumbered({ ports: 1, clusterIP: 3, type: 4, clusterIPs: 18 });
export const SERVICE_PORT = fieldsNumbered({ name: 1, port: 3 });

export const SLICE = fieldsNumbered({ endpoints: 2, ports: 3, addressType: 4 });
export const SLICE_ENDPOINT = fieldsNumbered({ addresses: 1, conditions: 2, targetRef: 4, nodeName: 6 });
export const SLICE_CONDITIONS = fieldsNumbered({ ready: 1, serving: 2, terminating: 3 });
export const SLICE_PORT = fieldsNumbered({ name: 1, port: 3 });

export const ENDPOINTS = fieldsNumbered({ subsets: 2 });
export const SUBSET = fieldsNumbered({ addresses: 1, notReadyAddresses: 2, ports: 3 });
export const SUBSET_ADDRESS = fieldsNumbered({ ip: 1, targetRef: 2, nodeName: 4 });
