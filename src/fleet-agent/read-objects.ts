/** Reads what the collector needs from the Node and its pods. Fields are picked one by one, so no secret is sent. */

import { MAX, type Pod, type Status } from "../fleet-api/index.js";
import { type Editable, encodingOf, type Field, type RawObject, type Representation, readItem } from "../kube/index.js";

export interface PodInfo {
  pod: Pod;
  /** The pod's UID in the container runtime. For a static pod it differs from the mirror pod's UID. */
  runtimeUid: string;
  /** Whether the pod's `restartPolicy` is `Always`. */
  restarts: boolean;
  /** The containers that should run once the pod has started, and whether its status says that they do. */
  containers: { name: string; running: boolean }[];
}

const METADATA: Field = ["metadata", 1];
const STATUS: Field = ["status", 3];
const LABELS: Field = ["labels", 11];
const NAME: Field = ["name", 1];

export function readNode(item: RawObject, representation: Representation): Status["node"] {
  const node = readItem(item, representation);
  const status = node.message(STATUS);
  return {
    labels: Object.fromEntries([...node.message(METADATA).stringMap(LABELS)].slice(0, MAX.labels)),
    kubeletVersion: status.message(["nodeInfo", 7]).string(["kubeletVersion", 7]).slice(0, MAX.nameLength),
    ready: readyIn(status.messages(["conditions", 4])).slice(0, MAX.nameLength),
  };
}

export function readPod(item: RawObject, representation: Representation): PodInfo {
  const object = readItem(item, representation);
  const [metadata, spec, status] = [object.message(METADATA), object.message(["spec", 2]), object.message(STATUS)];
  const labels = metadata.stringMap(LABELS);
  const isTerminating = timeIn(metadata, ["deletionTimestamp", 9], representation) !== "";
  const sidecars = spec.messages(["initContainers", 20]).filter((it) => it.string(["restartPolicy", 24]) === "Always");
  const running = [...status.messages(["containerStatuses", 8]), ...status.messages(["initContainerStatuses", 10])]
    .filter((it) => timeIn(it.message(["state", 2]).message(["running", 2]), ["startedAt", 1], representation))
    .map((it) => it.string(NAME));
  return {
    pod: {
      uid: item.uid,
      namespace: item.namespace,
      name: item.name,
      owner: ownerOf(metadata, labels.get("pod-template-hash")).slice(0, MAX.nameLength),
      revision: labels.get("pod-template-hash") ?? labels.get("controller-revision-hash") ?? "",
      phase: isTerminating ? "Terminating" : status.string(["phase", 1]).slice(0, MAX.nameLength),
      ready: readyIn(status.messages(["conditions", 2])) === "True",
      created: timeIn(metadata, ["creationTimestamp", 8], representation),
    },
    runtimeUid: metadata.stringMap(["annotations", 12]).get("kubernetes.io/config.mirror") ?? item.uid,
    restarts: spec.string(["restartPolicy", 3]) === "Always",
    containers: [...spec.messages(["containers", 2]), ...sidecars]
      .map((container) => container.string(NAME))
      .map((name) => ({ name, running: running.includes(name) })),
  };
}

/** A node may not read ReplicaSets, so the Deployment's name is derived from `<deployment>-<template hash>`. */
function ownerOf(metadata: Editable, hash: string | undefined): string {
  const owner = metadata.messages(["ownerReferences", 13]).find((it) => it.boolean(["controller", 6]));
  const [kind, name = ""] = [owner?.string(["kind", 1]), owner?.string(["name", 3])];
  if (kind === "ReplicaSet" && hash && name.endsWith(`-${hash}`))
    return `Deployment/${name.slice(0, -hash.length - 1)}`;
  return kind && kind !== "Node" ? `${kind}/${name}` : "";
}

function readyIn(conditions: Editable[]): string {
  return conditions.find((it) => it.string(["type", 1]) === "Ready")?.string(["status", 2]) ?? "";
}

/** Reads a timestamp in RFC 3339 form. Returns an empty string if it is not set. */
function timeIn(message: Editable, field: Field, representation: Representation): string {
  if (encodingOf(representation) === "json") return message.string(field);
  const seconds = message.message(field).integer(["seconds", 1]);
  return seconds ? new Date(seconds * 1000).toISOString().replace(".000", "") : "";
}
