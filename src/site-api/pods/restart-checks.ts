/** Decides whether a pod may be restarted. A running pod that does not start again is worse than no restart. */
import { autonomy } from "../../autonomy/index.js";
import { type ContainerRuntime, registryOf } from "../../container-runtime/index.js";
import { kubeletRead, TYPES } from "../../node/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { SiteHub } from "../feature.js";
import { READER } from "../objects/cached-views.js";
import type { OwnPod } from "../objects/node-objects.js";
import { summaryOf } from "../objects/pod-table.js";
import { type ContainerSpec, hasEnded, type Pod } from "../objects/types.js";
import { runtimeFailed } from "./containers.js";

/** Throws a 409 for a pod that kubelet would never start again. */
export function checkRestartable({ pod, inCloud }: OwnPod): void {
  const { metadata, spec, status } = pod;
  const cannot = (why: string): never => refuse(409, `pod ${metadata.name} cannot be restarted, since ${why}`);
  if (metadata.deletionTimestamp) cannot("it is being deleted");
  if (spec.restartPolicy === "Never") cannot("its restartPolicy is Never");
  const ownRules = spec.containers.find(
    ({ restartPolicy = "Always", restartPolicyRules }) => restartPolicy !== "Always" || restartPolicyRules,
  );
  if (ownRules) cannot(`container ${ownRules.name} has a restart policy of its own`);
  if (hasEnded(inCloud.status)) cannot("the cloud knows that it has ended, and may have replaced it");
  // Kubelet gives a reason only when it ends a pod itself, as by an eviction.
  if (hasEnded(status) && (!status.reason || status.reason === "DeadlineExceeded"))
    cannot(`it has ended: ${summaryOf(pod).word}`);
}

/** Why the pod might stay down, if it might. `--force` overrides this. */
export async function riskOf(pod: Pod, hub: SiteHub, runtime: ContainerRuntime): Promise<string | undefined> {
  const { namespace = "", name, ownerReferences } = pod.metadata;
  if (ownerReferences?.some(({ kind }) => kind === "Job")) return "each restart counts against its Job's backoffLimit";
  if (hub.cloud.link.state === "online") return undefined;
  for (const container of [...pod.spec.containers, ...(pod.spec.initContainers ?? [])]) {
    const risk = (await imageRisk(container, hub, runtime)) ?? (await environmentRisk(container, namespace, hub));
    if (risk) return `${risk}, and the link is down`;
  }
  const { problems } = hub.use(autonomy).status();
  const issue = problems.find((each) => each.blocking && each.pod === `${namespace}/${name}`);
  return issue && `the readiness check says: ${issue.message}`;
}

async function imageRisk(
  { name, image, imagePullPolicy }: ContainerSpec,
  { settings }: SiteHub,
  runtime: ContainerRuntime,
): Promise<string | undefined> {
  if (imagePullPolicy !== "Never" && settings["site-registries"].includes(registryOf(image))) return undefined;
  if (imagePullPolicy === "Always") return `container ${name} has imagePullPolicy: Always`;
  return (await runtime.image(image).catch(runtimeFailed)) ? undefined : `the image ${image} is not on the node`;
}

/** Kubelet reads these again for each start of a container, also an optional one. */
async function environmentRisk(
  { env = [], envFrom = [] }: ContainerSpec,
  namespace: string,
  { cache }: SiteHub,
): Promise<string | undefined> {
  const names = {
    Secret: [...env.map(({ valueFrom }) => valueFrom?.secretKeyRef), ...envFrom.map(({ secretRef }) => secretRef)],
    ConfigMap: [
      ...env.map(({ valueFrom }) => valueFrom?.configMapKeyRef),
      ...envFrom.map(({ configMapRef }) => configMapRef),
    ],
  };
  for (const kind of ["Secret", "ConfigMap"] as const) {
    for (const { name = "", optional } of names[kind].filter((reference) => reference !== undefined)) {
      const cached = await cache.get(READER, kubeletRead(TYPES[kind], namespace, name));
      if (!cached || (cached.kind === "gone" && !optional)) return `the hub does not have the ${kind} ${name}`;
    }
  }
  return undefined;
}
