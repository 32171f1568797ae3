/** Finds a pod's container in the runtime. A name from a request is only ever compared with the pod's own. */
import { messageOf } from "../../base/index.js";
import type { Container, ContainerRuntime } from "../../container-runtime/index.js";
import { StatusError } from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import { containersOf } from "../objects/runtime-status.js";
import type { Pod } from "../objects/types.js";

export function containerNameIn({ metadata, spec }: Pod, params: URLSearchParams): string {
  const names = [...spec.containers, ...(spec.initContainers ?? []), ...(spec.ephemeralContainers ?? [])].map(
    ({ name }) => name,
  );
  const asked = params.get("container") || (spec.containers.length === 1 ? names[0] : undefined);
  if (!asked)
    return refuse(
      400,
      `a container name must be specified for pod ${metadata.name}, choose one of: [${names.join(" ")}]`,
    );
  return names.includes(asked) ? asked : refuse(400, `container ${asked} is not valid for pod ${metadata.name}`);
}

export async function listContainers(pod: Pod, runtime: ContainerRuntime): Promise<Container[]> {
  return containersOf(pod, await runtime.containers().catch(runtimeFailed));
}

export function runtimeFailed(error: unknown): never {
  if (error instanceof StatusError) throw error;
  return refuse(
    503,
    `the node's container runtime failed: ${messageOf(error)}; check it, and the hub's --cri-endpoint`,
  );
}
