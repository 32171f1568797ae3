/** Reads the dependencies of a pod, of its claims and of their volumes. */
import { createHash } from "node:crypto";
import {
  CLAIM_NAME_IN,
  CLAIM_VOLUME,
  CONTAINER,
  CSI_VOLUME,
  type Editable,
  EMBEDDED,
  ENV_FROM,
  ENV_VAR,
  ENV_VAR_SOURCE,
  type Field,
  IMAGE_VOLUME,
  METADATA,
  METADATA_TIMES,
  NAME_REFERENCE,
  OBJECT,
  OBJECT_REFERENCE,
  OPTIONAL_IN,
  POD_SPEC,
  POD_STATUS,
  PROJECTED_VOLUME,
  PROJECTION,
  PV_CSI,
  PV_SOURCE,
  PV_SPEC,
  PVC_SPEC,
  type RawObject,
  type Representation,
  readItem,
  SECRET_REF_IN,
  SECRET_VOLUME,
  TOKEN_PROJECTION,
  VOLUME,
  VOLUME_SOURCE,
} from "../kube/index.js";
import { type Dependency, dependencyByName, dependencyOfToken, type Kind } from "./dependencies.js";

export interface PodInfo {
  /** As `namespace/name`. */
  name: string;
  namespace: string;
  uid: string;
  labels: Map<string, string>;
  /** Its service account's name. */
  account: string;
  /** `ended` includes a pod that is being deleted. Kubelet starts neither after a reboot. */
  stage: "starting" | "running" | "ended";
  restartPolicy: string;
  /** Those that follow from the pod alone. */
  dependencies: Dependency[];
  images: ImageUse[];
  pullSecrets: string[];
  resourceClaims: string[];
  /** The CSI drivers of its inline volumes. */
  drivers: string[];
  /** The volumes that have a `podCertificate`. */
  certificateVolumes: string[];
  hasTrustBundle: boolean;
  /** It mounts a token for the API server. */
  hasApiToken: boolean;
  isHostNetwork: boolean;
  /** It asks Multus for more networks. */
  hasMoreNetworks: boolean;
  /** Changes when the node must be checked again for this pod. */
  checkKey: string;
}

export interface ImageUse {
  /** The container or volume, such as `container web`. */
  part: string;
  image: string;
  pullPolicy: string;
}

export interface VolumeHost {
  name: string;
  /** The names in the Node's `status.volumesAttached`. */
  attached: string[];
  /** 34 for kubelet 1.34. */
  kubeletMinor?: number | undefined;
}

const MULTUS_ANNOTATION = "k8s.v1.cni.cncf.io/networks";
const TYPES_WITH_SECRET_REF = Object.keys(SECRET_REF_IN) as (keyof typeof SECRET_REF_IN)[];

/** Reads an embedded Go struct. JSON inlines its fields in the outer object, and protobuf nests them. */
function embedded(outer: Editable, number: number, representation: Representation): Editable {
  return representation === "protobuf" ? outer.message(["", number]) : outer;
}

function nameOf(reference: Editable): string {
  return reference.string(NAME_REFERENCE.name);
}

function isSet(message: Editable): boolean {
  return !message.raw.equals(message.blank().raw);
}

export function readPod(item: RawObject, representation: Representation): PodInfo {
  const pod = readItem(item, representation);
  const spec = pod.message(OBJECT.spec);
  const info: PodInfo = {
    name: `${item.namespace}/${item.name}`,
    namespace: item.namespace,
    uid: item.uid,
    labels: pod.message(OBJECT.metadata).stringMap(METADATA.labels),
    account: spec.string(POD_SPEC.serviceAccountName),
    stage: stageOf(pod),
    restartPolicy: spec.string(POD_SPEC.restartPolicy),
    dependencies: [],
    images: [],
    pullSecrets: spec.messages(POD_SPEC.imagePullSecrets).map(nameOf).filter(Boolean),
    resourceClaims: resourceClaimsOf(pod),
    drivers: [],
    certificateVolumes: [],
    hasTrustBundle: false,
    hasApiToken: false,
    isHostNetwork: spec.boolean(POD_SPEC.hostNetwork) ?? false,
    hasMoreNetworks: pod.message(OBJECT.metadata).stringMap(METADATA.annotations).has(MULTUS_ANNOTATION),
    checkKey: "",
  };
  const { dependencies, images } = info;
  const add = (kind: Kind, name: string, optional = false): void => {
    if (name) dependencies.push(dependencyByName(kind, item.namespace, name, optional));
  };
  const addReference = (kind: Kind, reference: Editable, optional: Field): void =>
    add(kind, nameOf(embedded(reference, EMBEDDED.nameReference, representation)), reference.boolean(optional));

  // Pull secrets are optional, because kubelet continues without one that does not exist.
  for (const name of info.pullSecrets) add("Secret", name, true);

  for (const container of [...spec.messages(POD_SPEC.initContainers), ...spec.messages(POD_SPEC.containers)]) {
    const [image, pullPolicy] = [container.string(CONTAINER.image), container.string(CONTAINER.imagePullPolicy)];
    images.push({ part: `container ${container.string(CONTAINER.name)}`, image, pullPolicy });
    for (const variable of container.messages(CONTAINER.env)) {
      const source = variable.message(ENV_VAR.valueFrom);
      addReference("ConfigMap", source.message(ENV_VAR_SOURCE.configMapKeyRef), OPTIONAL_IN.env);
      addReference("Secret", source.message(ENV_VAR_SOURCE.secretKeyRef), OPTIONAL_IN.env);
    }
    for (const source of container.messages(CONTAINER.envFrom)) {
      addReference("ConfigMap", source.message(ENV_FROM.configMapRef), OPTIONAL_IN.envFrom);
      addReference("Secret", source.message(ENV_FROM.secretRef), OPTIONAL_IN.envFrom);
    }
  }

  for (const volume of spec.messages(POD_SPEC.volumes)) {
    const source = embedded(volume, EMBEDDED.volumeSource, representation);
    const secret = source.message(VOLUME_SOURCE.secret);
    add("Secret", secret.string(SECRET_VOLUME.secretName), secret.boolean(OPTIONAL_IN.volume));
    addReference("ConfigMap", source.message(VOLUME_SOURCE.configMap), OPTIONAL_IN.volume);
    add("Secret", nameOf(source.message(VOLUME_SOURCE.csi).message(CSI_VOLUME.nodePublishSecretRef)));
    for (const type of TYPES_WITH_SECRET_REF)
      add("Secret", nameOf(source.message(VOLUME_SOURCE[type]).message(SECRET_REF_IN[type])));
    add("PersistentVolumeClaim", source.message(VOLUME_SOURCE.persistentVolumeClaim).string(CLAIM_VOLUME.claimName));
    if (isSet(source.message(VOLUME_SOURCE.ephemeral)))
      add("PersistentVolumeClaim", `${item.name}-${volume.string(VOLUME.name)}`);
    const imageSource = source.message(VOLUME_SOURCE.image);
    const [image, pullPolicy] = [
      imageSource.string(IMAGE_VOLUME.reference),
      imageSource.string(IMAGE_VOLUME.pullPolicy),
    ];
    if (image) images.push({ part: `volume ${volume.string(VOLUME.name)}`, image, pullPolicy });
    const driver = source.message(VOLUME_SOURCE.csi).string(CSI_VOLUME.driver);
    if (driver) info.drivers.push(driver);

    for (const projection of source.message(VOLUME_SOURCE.projected).messages(PROJECTED_VOLUME.sources)) {
      addReference("Secret", projection.message(PROJECTION.secret), OPTIONAL_IN.volume);
      addReference("ConfigMap", projection.message(PROJECTION.configMap), OPTIONAL_IN.volume);
      info.hasTrustBundle ||= isSet(projection.message(PROJECTION.clusterTrustBundle));
      if (isSet(projection.message(PROJECTION.podCertificate)))
        info.certificateVolumes.push(volume.string(VOLUME.name));
      const token = projection.message(PROJECTION.serviceAccountToken);
      if (!isSet(token)) continue;
      const audience = token.string(TOKEN_PROJECTION.audience);
      dependencies.push(tokenOf(info, audience, token.integer(TOKEN_PROJECTION.expirationSeconds)));
      info.hasApiToken ||= !audience;
    }
  }
  info.checkKey = [info.uid, info.stage, ...images.map(({ image }) => image)].join();
  return info;
}

export function tokenOf(pod: PodInfo, audience: string, expirationSeconds: number | undefined): Dependency {
  const { namespace, account, uid } = pod;
  return dependencyOfToken({
    namespace,
    account,
    audiences: audience ? [audience] : [],
    expirationSeconds,
    boundTo: { kind: "Pod", name: pod.name.slice(namespace.length + 1), uid },
  });
}

/** A claim that is made from a template, or for an extended resource, is named in the status. */
function resourceClaimsOf(pod: Editable): string[] {
  const status = pod.message(OBJECT.status);
  const named = pod.message(OBJECT.spec).messages(POD_SPEC.resourceClaims);
  const made = [
    ...status.messages(POD_STATUS.resourceClaimStatuses),
    status.message(POD_STATUS.extendedResourceClaimStatus),
  ];
  return [
    ...named.map((claim) => claim.string(CLAIM_NAME_IN.spec)),
    ...made.map((claim) => claim.string(CLAIM_NAME_IN.status)),
  ].filter(Boolean);
}

function stageOf(pod: Editable): PodInfo["stage"] {
  const phase = pod.message(OBJECT.status).string(POD_STATUS.phase);
  const isBeingDeleted = pod.message(OBJECT.metadata).string(METADATA_TIMES.deletionTimestamp) !== "";
  if (isBeingDeleted || phase === "Succeeded" || phase === "Failed") return "ended";
  return phase === "Running" ? "running" : "starting";
}

export function dependenciesOfClaim(item: RawObject, representation: Representation): Dependency[] {
  const volume = readItem(item, representation).message(OBJECT.spec).string(PVC_SPEC.volumeName);
  return volume ? [dependencyByName("PersistentVolume", "", volume)] : [];
}

/** `driver` is empty unless it is a CSI volume. */
export function readVolume(
  item: RawObject,
  representation: Representation,
  node: VolumeHost,
): { dependencies: Dependency[]; driver: string } {
  const spec = readItem(item, representation).message(OBJECT.spec);
  const source = embedded(spec, EMBEDDED.volumeSource, representation);
  const csi = source.message(PV_SOURCE.csi);
  const references = [
    csi.message(PV_CSI.nodeStageSecretRef),
    csi.message(PV_CSI.nodePublishSecretRef),
    ...TYPES_WITH_SECRET_REF.map((type) => source.message(PV_SOURCE[type]).message(SECRET_REF_IN[type])),
  ];
  const claimNamespace = spec.message(PV_SPEC.claimRef).string(OBJECT_REFERENCE.namespace);
  const dependencies = references
    .filter(nameOf)
    .map((reference) =>
      dependencyByName("Secret", reference.string(NAME_REFERENCE.namespace) || claimNamespace, nameOf(reference)),
    );

  const [driver, handle] = [csi.string(PV_CSI.driver), csi.string(PV_CSI.volumeHandle)];
  if (node.attached.includes(`kubernetes.io/csi/${driver}^${handle}`)) {
    const hash = createHash("sha256").update(`${handle}${driver}${node.name}`).digest("hex");
    dependencies.push(dependencyByName("VolumeAttachment", "", `csi-${hash}`));
  }
  return { dependencies, driver };
}
