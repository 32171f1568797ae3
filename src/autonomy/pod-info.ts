/** Reads the dependencies of a pod, of its claims and of their volumes. */
import { createHash } from "node:crypto";
import { type Editable, type Field, type RawObject, type Representation, readItem } from "../kube/index.js";
import { type Dependency, dependencyByName, dependencyOfToken, type Kind } from "./dependencies.js";

export interface PodInfo {
  /** As `namespace/name`. */
  name: string;
  uid: string;
  /** `ended` includes a pod that is being deleted. Kubelet starts neither after a reboot. */
  stage: "starting" | "running" | "ended";
  dependencies: Dependency[];
  /** Containers and volumes whose image is pulled at every start. */
  alwaysPulled: string[];
}

export interface VolumeHost {
  name: string;
  /** The names in the Node's `status.volumesAttached`. */
  attached: string[];
}

const NAME: Field = ["name", 1];
const SPEC: Field = ["spec", 2];

/** Volume types with a `secretRef`: its number, and the type's own in a pod and in a PersistentVolume. */
const WITH_SECRET_REF = [
  { type: "iscsi", secretRef: 10, inPod: 8, inVolume: 7 },
  { type: "flexVolume", secretRef: 3, inPod: 12, inVolume: 12 },
  { type: "rbd", secretRef: 7, inPod: 11, inVolume: 6 },
  { type: "cephfs", secretRef: 5, inPod: 14, inVolume: 9 },
];

/** Reads an embedded Go struct. JSON inlines its fields in the outer object, and protobuf nests them. */
function embedded(outer: Editable, number: number, representation: Representation): Editable {
  return representation === "protobuf" ? outer.message(["", number]) : outer;
}

function isSet(message: Editable): boolean {
  return !message.raw.equals(message.blank().raw);
}

export function readPod(item: RawObject, representation: Representation): PodInfo {
  const pod = readItem(item, representation);
  const spec = pod.message(SPEC);
  const dependencies: Dependency[] = [];
  const alwaysPulled: string[] = [];
  const add = (kind: Kind, name: string, optional = false): void => {
    if (name) dependencies.push(dependencyByName(kind, item.namespace, name, optional));
  };
  const addReference = (kind: Kind, reference: Editable, optionalAt: number): void =>
    add(kind, embedded(reference, 1, representation).string(NAME), reference.boolean(["optional", optionalAt]));

  // Pull secrets are optional, because kubelet continues without one that does not exist.
  for (const secret of spec.messages(["imagePullSecrets", 15])) add("Secret", secret.string(NAME), true);

  for (const container of [...spec.messages(["initContainers", 20]), ...spec.messages(["containers", 2])]) {
    if (container.string(["imagePullPolicy", 14]) === "Always")
      alwaysPulled.push(`container ${container.string(NAME)}`);
    for (const variable of container.messages(["env", 7])) {
      const source = variable.message(["valueFrom", 3]);
      addReference("ConfigMap", source.message(["configMapKeyRef", 3]), 3);
      addReference("Secret", source.message(["secretKeyRef", 4]), 3);
    }
    for (const source of container.messages(["envFrom", 19])) {
      addReference("ConfigMap", source.message(["configMapRef", 2]), 2);
      addReference("Secret", source.message(["secretRef", 3]), 2);
    }
  }

  for (const volume of spec.messages(["volumes", 1])) {
    const source = embedded(volume, 2, representation);
    const secret = source.message(["secret", 6]);
    add("Secret", secret.string(["secretName", 1]), secret.boolean(["optional", 4]));
    addReference("ConfigMap", source.message(["configMap", 19]), 4);
    add("Secret", source.message(["csi", 28]).message(["nodePublishSecretRef", 5]).string(NAME));
    for (const { type, inPod, secretRef } of WITH_SECRET_REF)
      add("Secret", source.message([type, inPod]).message(["secretRef", secretRef]).string(NAME));
    add("PersistentVolumeClaim", source.message(["persistentVolumeClaim", 10]).string(["claimName", 1]));
    if (isSet(source.message(["ephemeral", 29]))) add("PersistentVolumeClaim", `${item.name}-${volume.string(NAME)}`);
    if (source.message(["image", 30]).string(["pullPolicy", 2]) === "Always")
      alwaysPulled.push(`volume ${volume.string(NAME)}`);

    for (const projection of source.message(["projected", 26]).messages(["sources", 1])) {
      addReference("Secret", projection.message(["secret", 1]), 4);
      addReference("ConfigMap", projection.message(["configMap", 3]), 4);
      const token = projection.message(["serviceAccountToken", 4]);
      if (isSet(token)) dependencies.push(tokenOf(item, spec, token));
    }
  }
  return { name: `${item.namespace}/${item.name}`, uid: item.uid, stage: stageOf(pod), dependencies, alwaysPulled };
}

function tokenOf({ namespace, name, uid }: RawObject, spec: Editable, projection: Editable): Dependency {
  const audience = projection.string(["audience", 1]);
  return dependencyOfToken({
    namespace,
    account: spec.string(["serviceAccountName", 8]),
    audiences: audience ? [audience] : [],
    expirationSeconds: projection.integer(["expirationSeconds", 2]),
    boundTo: { kind: "Pod", name, uid },
  });
}

function stageOf(pod: Editable): PodInfo["stage"] {
  const phase = pod.message(["status", 3]).string(["phase", 1]);
  const isBeingDeleted = pod.message(["metadata", 1]).string(["deletionTimestamp", 9]) !== "";
  if (isBeingDeleted || phase === "Succeeded" || phase === "Failed") return "ended";
  return phase === "Running" ? "running" : "starting";
}

export function dependenciesOfClaim(item: RawObject, representation: Representation): Dependency[] {
  const volume = readItem(item, representation).message(SPEC).string(["volumeName", 3]);
  return volume ? [dependencyByName("PersistentVolume", "", volume)] : [];
}

export function dependenciesOfVolume(item: RawObject, representation: Representation, node: VolumeHost): Dependency[] {
  const spec = readItem(item, representation).message(SPEC);
  const source = embedded(spec, 2, representation);
  const csi = source.message(["csi", 22]);
  const references = [
    csi.message(["nodeStageSecretRef", 7]),
    csi.message(["nodePublishSecretRef", 8]),
    ...WITH_SECRET_REF.map(({ type, inVolume, secretRef }) =>
      source.message([type, inVolume]).message(["secretRef", secretRef]),
    ),
  ];
  const claimNamespace = spec.message(["claimRef", 4]).string(["namespace", 2]);
  const dependencies = references
    .filter((reference) => reference.string(NAME))
    .map((reference) =>
      dependencyByName("Secret", reference.string(["namespace", 2]) || claimNamespace, reference.string(NAME)),
    );

  const [driver, handle] = [csi.string(["driver", 1]), csi.string(["volumeHandle", 2])];
  if (node.attached.includes(`kubernetes.io/csi/${driver}^${handle}`)) {
    const hash = createHash("sha256").update(`${handle}${driver}${node.name}`).digest("hex");
    dependencies.push(dependencyByName("VolumeAttachment", "", `csi-${hash}`));
  }
  return dependencies;
}
