/** Finds the images that kubelet would have to pull after a reboot. */
import { type ContainerRuntime, type Image, registryOf } from "../../container-runtime/index.js";
import { asString, type JsonObject } from "../../kube/index.js";
import type { ImageUse, PodInfo } from "../pod-info.js";
import { type ReadinessIssue, unchecked } from "../readiness-issues.js";
import { type PullContext, PullRecords } from "./pull-records.js";
import { mayBeAtSite } from "./registries.js";

export interface ImageContext extends PullContext {
  runtime: ContainerRuntime;
  runtimeConfig: JsonObject;
  siteRegistries: string[];
}

const SITE_HINT = "if its registry answers without the cloud, add that to --site-registries";

export async function imageIssues(pods: PodInfo[], context: ImageContext): Promise<ReadinessIssue[]> {
  const { runtime, siteRegistries } = context;
  const images = new Map<string, Image | undefined>();
  const records = new PullRecords(runtime.kubelet, context);

  const issuesOf = async (pod: PodInfo, use: ImageUse): Promise<ReadinessIssue[]> => {
    const registry = registryOf(use.image);
    if (use.pullPolicy !== "Never" && siteRegistries.includes(registry)) return [];
    if (use.pullPolicy === "Always") {
      if (!(await mayBeAtSite(registry, context.runtimeConfig))) return [alwaysPulled(pod, use, severityFor(pod))];
      return [alwaysPulled(pod, use, "warning"), unchecked(`whether ${registry} answers without the cloud`, SITE_HINT)];
    }
    if (!images.has(use.image)) images.set(use.image, await runtime.image(use.image));
    const image = images.get(use.image);
    if (!image) return [missing(`the image ${use.image}`, use.image, pod)];
    return pod.stage === "running" ? records.issuesOf(pod, use.image, image) : [];
  };

  const issues = await sandboxImageIssues(context);
  for (const pod of pods) for (const use of pod.images) issues.push(...(await issuesOf(pod, use)));
  return issues;
}

/** Without the runtime its mirrors are unknown, so these are only warnings. */
export function alwaysPulledWithoutRuntime(pods: PodInfo[], siteRegistries: string[]): ReadinessIssue[] {
  return pods.flatMap((pod) =>
    pod.images
      .filter(({ image, pullPolicy }) => pullPolicy === "Always" && !siteRegistries.includes(registryOf(image)))
      .map((use) => alwaysPulled(pod, use, "warning")),
  );
}

async function sandboxImageIssues({ runtime, runtimeConfig, siteRegistries }: ImageContext): Promise<ReadinessIssue[]> {
  let name = asString(runtimeConfig.sandboxImage);
  if (!name) {
    // Some runtimes name it only for each sandbox.
    const sandbox = (await runtime.sandboxes()).find(({ isReady }) => isReady);
    if (!sandbox) return [];
    name = asString((await runtime.sandboxInfo(sandbox.id).catch((): JsonObject => ({}))).image);
  }
  if (!name) return [unchecked("the sandbox image, which the runtime does not name", "see that it is on the node")];
  const isAvailable = siteRegistries.includes(registryOf(name)) || (await runtime.image(name));
  return isAvailable ? [] : [missing(`the sandbox image ${name}, which every pod needs,`, name)];
}

/** A pod that is still starting waits for its image with the cloud too. */
function severityFor(pod: PodInfo | undefined): ReadinessIssue["severity"] {
  return pod?.stage === "starting" ? "warning" : "blocking";
}

function missing(what: string, image: string, pod?: PodInfo): ReadinessIssue {
  return {
    code: "image-missing",
    pod: pod?.name,
    message: `${what} is not on the node`,
    hint: `pull it while the link is up (crictl pull ${image}), and keep image clean-ups from removing it`,
    severity: severityFor(pod),
  };
}

function alwaysPulled(pod: PodInfo, { part }: ImageUse, severity: ReadinessIssue["severity"]): ReadinessIssue {
  return {
    code: "image-pull-always",
    pod: pod.name,
    message: `${part} has imagePullPolicy: Always, so it starts only while its registry can be reached`,
    hint: `set imagePullPolicy: IfNotPresent; or, ${SITE_HINT}`,
    severity,
  };
}
