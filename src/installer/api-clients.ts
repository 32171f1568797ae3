/** Lists the pods that were started before the hub and still read the API past it, and restarts them if asked. */
import type { ApiClient } from "../autonomy/index.js";
import { InputError, messageOf } from "../base/index.js";
import { ContainerRuntime } from "../container-runtime/index.js";
import { apiClients, retryUntilTimeout, type WaitOptions } from "./checks.js";
import type { Plan } from "./plan.js";
import { runStep } from "./steps.js";
import type { TargetNode } from "./target-node.js";

/** Kubernetes' default for a pod. */
const STOP_GRACE_SECONDS = 30;

export async function listApiClients({ print }: TargetNode, plan: Plan): Promise<void> {
  const clients = await apiClients(plan).catch((error) => void print(`not checked: API clients; ${messageOf(error)}`));
  for (const { pod, blocking, message, cure } of clients ?? [])
    print(blocking ? `to do: ${message}; ${cure}` : `not checked: ${message}${pod ? ` (${pod})` : ""}; ${cure}`);
}

/** The install has succeeded by now, so a failure here rolls nothing back. */
export async function replaceApiClients(node: TargetNode, plan: Plan, wait: WaitOptions): Promise<void> {
  const runtime = new ContainerRuntime(plan.criEndpoint);
  try {
    await runtime.sandboxes();
    let clients: ApiClient[] = [];
    await runStep(node, "check that pods can use the hub", () =>
      retryUntilTimeout(wait, async () => {
        clients = await apiClients(plan);
        const waiting = clients.find(({ pod, restart }) => !pod || restart === "later");
        if (waiting) throw new Error(`${waiting.message} (${waiting.cure})`);
      }),
    );
    for (const { pod = "", restart } of clients)
      if (restart) await runStep(node, `replace the containers of ${pod}`, () => restartPod(runtime, pod, wait));
  } catch (error) {
    throw new InputError(
      `the hub is installed, but not all pods were replaced: ${messageOf(error)}`,
      "fix that, and run edgehub install --replace-pods again",
    );
  }
}

/** A node may not delete every pod, and a bare pod would not return. So kubelet is left to start the same pod again. */
async function restartPod(runtime: ContainerRuntime, pod: string, wait: WaitOptions): Promise<void> {
  const running = async () =>
    (await runtime.containers()).filter(
      ({ state, sandbox }) => state === "running" && `${sandbox.namespace}/${sandbox.pod}` === pod,
    );
  const before = await running();
  const sandboxes = new Set(before.map(({ sandbox }) => sandbox.id));
  await Promise.all(before.map(({ id }) => runtime.stopContainer(id, STOP_GRACE_SECONDS)));
  // In a new sandbox the init containers run again too.
  for (const id of sandboxes) await runtime.stopSandbox(id);
  await retryUntilTimeout(wait, async () => {
    const started = (await running()).filter(({ sandbox }) => !sandboxes.has(sandbox.id)).map(({ name }) => name);
    if (!before.every(({ name }) => started.includes(name))) throw new Error(`${pod} does not run again`);
  });
}
