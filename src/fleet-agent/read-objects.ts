/** Reads what the collector needs from the Node and its pods. Fields are picked one by one, so no secret is sent. */

import { type Pod, REPORT_LIMITS, type Status } from "../fleet-api/index.js";
import {
  CONDITION,
  CONTAINER,
  CONTAINER_STATE,
  CONTAINER_STATUS,
  type Editable,
  encodingOf,
  type Field,
  METADATA,
  METADATA_TIMES,
  NODE_INFO,
  NODE_STATUS,
  OBJECT,
  OWNER_REFERENCE,
  POD_SPEC,
  POD_STATUS,
  type RawObject,
  type Representation,
  RUNNING_STATE,
  readItem,
  TIME,
} from "../kube/index.js";

export interface PodInfo {
  pod: Pod;
  /** The pod's UID in the container runtime. For a static pod it differs from the mirror pod's UID. */
  runtimeUid: string;
  /** Whether the pod's `restartPolicy` is `Always`. */
  restarts: boolean;
  /** The containers that should run once the pod has started, and whether its status says that they do. */
  containers: { name: string; running: boolean }[];
}

export function readNode(item: RawObject, representation: Representation): Status["node"] {
  const node = readItem(item, representation);
  const status = node.message(OBJECT.status);
  return {
    labels: Object.fromEntries(
      [...node.message(OBJECT.metadata).stringMap(METADATA.labels)].slice(0, REPORT_LIMITS.labels),
    ),
    kubeletVersion: status
      .message(NODE_STATUS.nodeInfo)
      .string(NODE_INFO.kubeletVersion)
      .slice(0, REPORT_LIMITS.nameLength),
    ready: readyIn(status.messages(NODE_STATUS.conditions)).slice(0, REPORT_LIMITS.nameLength),
  };
}

export function readPod(item: RawObject, representation: Representation): PodInfo {
  const object = readItem(item, representation);
  const metadata = object.message(OBJECT.metadata);
  const [spec, status] = [object.message(OBJECT.spec), object.message(OBJECT.status)];
  const labels = metadata.stringMap(METADATA.labels);
  const isTerminating = timeIn(metadata, METADATA_TIMES.deletionTimestamp, representation) !== "";
  const sidecars = spec
    .messages(POD_SPEC.initContainers)
    .filter((it) => it.string(CONTAINER.restartPolicy) === "Always");
  const runningState = (it: Editable): Editable => it.message(CONTAINER_STATUS.state).message(CONTAINER_STATE.running);
  const running = [POD_STATUS.containerStatuses, POD_STATUS.initContainerStatuses]
    .flatMap((field) => status.messages(field))
    .filter((it) => timeIn(runningState(it), RUNNING_STATE.startedAt, representation))
    .map((it) => it.string(CONTAINER_STATUS.name));
  return {
    pod: {
      uid: item.uid,
      namespace: item.namespace,
      name: item.name,
      owner: ownerOf(metadata, labels.get("pod-template-hash")).slice(0, REPORT_LIMITS.nameLength),
      revision: labels.get("pod-template-hash") ?? labels.get("controller-revision-hash") ?? "",
      phase: isTerminating ? "Terminating" : status.string(POD_STATUS.phase).slice(0, REPORT_LIMITS.nameLength),
      ready: readyIn(status.messages(POD_STATUS.conditions)) === "True",
      created: timeIn(metadata, METADATA_TIMES.creationTimestamp, representation),
    },
    runtimeUid: metadata.stringMap(METADATA.annotations).get("kubernetes.io/config.mirror") ?? item.uid,
    restarts: spec.string(POD_SPEC.restartPolicy) === "Always",
    containers: [...spec.messages(POD_SPEC.containers), ...sidecars]
      .map((container) => container.string(CONTAINER.name))
      .map((name) => ({ name, running: running.includes(name) })),
  };
}

/** A node may not read ReplicaSets, so the Deployment's name is derived from `<deployment>-<template hash>`. */
function ownerOf(metadata: Editable, hash: string | undefined): string {
  const owner = metadata.messages(METADATA.ownerReferences).find((it) => it.boolean(OWNER_REFERENCE.controller));
  const [kind, name = ""] = [owner?.string(OWNER_REFERENCE.kind), owner?.string(OWNER_REFERENCE.name)];
  if (kind === "ReplicaSet" && hash && name.endsWith(`-${hash}`))
    return `Deployment/${name.slice(0, -hash.length - 1)}`;
  return kind && kind !== "Node" ? `${kind}/${name}` : "";
}

function readyIn(conditions: Editable[]): string {
  return conditions.find((it) => it.string(CONDITION.type) === "Ready")?.string(CONDITION.status) ?? "";
}

/** Reads a timestamp in RFC 3339 form. Returns an empty string if it is not set. */
function timeIn(message: Editable, field: Field, representation: Representation): string {
  if (encodingOf(representation) === "json") return message.string(field);
  const seconds = message.message(field).integer(TIME.seconds);
  return seconds ? new Date(seconds * 1000).toISOString().replace(".000", "") : "";
}
