import { type RawObject, type Representation, readItem } from "../kube/index.js";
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
  const [metadata, status] = [node.message(["metadata", 1]), node.message(["status", 3])];
  const annotations = Object.fromEntries(metadata.stringMap(["annotations", 12]));
  const labels = Object.fromEntries(metadata.stringMap(["labels", 11]));
  const condition = status.messages(["conditions", 4]).find((each) => each.string(["type", 1]) === CONDITION_TYPE);
  return {
    name: item.name,
    autonomySpec: autonomySpecOf({ annotations, labels }),
    isAnnotated: Object.values(ANNOTATIONS).some((name) => name in annotations),
    observed: condition && {
      status: condition.string(["status", 2]),
      reason: condition.string(["reason", 5]),
      message: condition.string(["message", 6]),
    },
    attached: status.messages(["volumesAttached", 10]).map((volume) => volume.string(["name", 1])),
  };
}
