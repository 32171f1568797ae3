import {
  ATTACHED_VOLUME,
  CONDITION,
  METADATA,
  NODE_INFO,
  NODE_STATUS,
  OBJECT,
  type RawObject,
  type Representation,
  readItem,
} from "../kube/index.js";
import type { ObservedCondition } from "./condition.js";
import { ANNOTATIONS, CONDITION_TYPE } from "./names.js";
import type { VolumeHost } from "./pod-info.js";
import { type AutonomySpec, autonomySpecOf } from "./spec.js";

export interface NodeInfo extends VolumeHost {
  autonomySpec: AutonomySpec;
  /** Whether the Node has one of autonomy's annotations, with any value. */
  isAnnotated: boolean;
  /** The `Autonomy` condition as the cloud has it. */
  observed: ObservedCondition | undefined;
}

export function readNode(item: RawObject, representation: Representation): NodeInfo {
  const node = readItem(item, representation);
  const [metadata, status] = [node.message(OBJECT.metadata), node.message(OBJECT.status)];
  const annotations = Object.fromEntries(metadata.stringMap(METADATA.annotations));
  const labels = Object.fromEntries(metadata.stringMap(METADATA.labels));
  const condition = status
    .messages(NODE_STATUS.conditions)
    .find((each) => each.string(CONDITION.type) === CONDITION_TYPE);
  const minor = /^v1\.(\d+)/.exec(status.message(NODE_STATUS.nodeInfo).string(NODE_INFO.kubeletVersion))?.[1];
  return {
    name: item.name,
    kubeletMinor: minor ? Number(minor) : undefined,
    autonomySpec: autonomySpecOf({ annotations, labels }),
    isAnnotated: Object.values(ANNOTATIONS).some((name) => name in annotations),
    observed: condition && {
      status: condition.string(CONDITION.status),
      reason: condition.string(CONDITION.reason),
      message: condition.string(CONDITION.message),
    },
    attached: status.messages(NODE_STATUS.volumesAttached).map((volume) => volume.string(ATTACHED_VOLUME.name)),
  };
}
