/** OpenYurt's over-the-air (OTA) routes, which let a person at the site choose when a pod is upgraded. */
import { asObject, asString, type JsonObject, resourcePath } from "../kube/index.js";
import { type Reply, RouteError } from "../proxy/index.js";
import { PODS } from "./kinds.js";
import type { NodeApi } from "./node-api.js";
import { type ManifestFolders, replaceManifest } from "./static-pod.js";

export interface OtaOptions extends ManifestFolders {
  nodeName: string;
  api: NodeApi;
}

const NEEDS_UPGRADE = "PodNeedUpgrade";
const IMAGE_READY = "PodImageReady";
/** In both conditions, the message is this prefix followed by the revision. */
const REVISION = "controllerrevision: ";
const CONFIG_MAPS = { group: "", version: "v1", resource: "configmaps" };

interface UpgradablePod {
  path: string;
  uid: string;
  ownerKind: string;
  revision: string;
  imageReady: JsonObject | undefined;
}

export async function upgradePod(options: OtaOptions, namespace: string, name: string): Promise<Reply> {
  const { path, uid, ownerKind, revision, imageReady } = await getUpgradablePod(options, namespace, name);
  if (imageReady && (imageReady.status !== "True" || revisionIn(imageReady) !== revision))
    throw new RouteError(
      403,
      `the new image is not pulled yet; wait for the condition ${IMAGE_READY}, or post imagepull`,
    );
  if (ownerKind === "DaemonSet") await options.api.write("DELETE", path, { preconditions: { uid } });
  else if (ownerKind === "Node") await upgradeStaticPod(options, namespace, name);
  else
    throw new RouteError(
      400,
      `only a DaemonSet's pod or a static pod can be upgraded this way, and its owner is ${ownerKind}`,
    );
  return { body: `Start updating pod ${namespace}/${name}\n` };
}

/** OpenYurt's controller sees the condition, pulls the image and sets it to `True`. */
export async function requestImagePull(options: OtaOptions, namespace: string, name: string): Promise<Reply> {
  const { path, uid, revision, imageReady } = await getUpgradablePod(options, namespace, name);
  const condition = {
    type: IMAGE_READY,
    status: "False",
    reason: null,
    message: REVISION + revision,
    ...(imageReady?.status !== "False" && { lastTransitionTime: new Date().toISOString() }),
  };
  await options.api.write("PATCH", `${path}/status`, { metadata: { uid }, status: { conditions: [condition] } });
  return { body: `Image pre-pull requested for pod ${namespace}/${name}\n` };
}

async function getUpgradablePod(
  { api, nodeName }: OtaOptions,
  namespace: string,
  name: string,
): Promise<UpgradablePod> {
  const path = resourcePath(PODS, namespace, name);
  const pod = await api.getFromCloud(path);
  const { uid, deletionTimestamp, ownerReferences } = asObject(pod.metadata);
  const { conditions } = asObject(pod.status);
  const condition = (type: string): JsonObject | undefined =>
    (Array.isArray(conditions) ? conditions.map(asObject) : []).find((each) => each.type === type);
  const needsUpgrade = condition(NEEDS_UPGRADE);
  if (asObject(pod.spec).nodeName !== nodeName) throw new RouteError(403, `the pod is not on ${nodeName}`);
  if (deletionTimestamp) throw new RouteError(403, "the pod is being deleted");
  if (needsUpgrade?.status !== "True")
    throw new RouteError(403, `no upgrade waits for the pod: its condition ${NEEDS_UPGRADE} is not True`);
  const owner = asObject(Array.isArray(ownerReferences) ? ownerReferences[0] : undefined);
  return {
    path,
    uid: asString(uid),
    ownerKind: asString(owner.kind) || "missing",
    revision: revisionIn(needsUpgrade),
    imageReady: condition(IMAGE_READY),
  };
}

function revisionIn({ message }: JsonObject): string {
  const text = asString(message);
  return text.startsWith(REVISION) ? text.slice(REVISION.length) : text;
}

async function upgradeStaticPod(options: OtaOptions, namespace: string, mirrorName: string): Promise<void> {
  const suffix = `-${options.nodeName}`;
  if (!mirrorName.endsWith(suffix)) throw new RouteError(400, `a static pod's name ends in ${suffix}`);
  const name = mirrorName.slice(0, -suffix.length);
  const source = `yurt-static-set-${name}`;
  const configMap = await options.api.getFromCloud(resourcePath(CONFIG_MAPS, namespace, source)).catch((error) => {
    const isMissing = error instanceof RouteError && error.status === 404;
    throw isMissing ? new RouteError(403, `the ConfigMap ${source}, with the new manifest, does not exist`) : error;
  });
  const [entry, another] = Object.entries(asObject(configMap.data));
  if (!entry || another) throw new RouteError(422, `the ConfigMap ${source} must hold exactly one manifest`);
  await replaceManifest(options, entry[0], asString(entry[1]), name);
}
