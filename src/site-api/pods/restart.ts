/** `edgehub restart`. The hub only stops containers and kubelet starts them, so it first checks that kubelet would. */
import { sleep } from "../../base/index.js";
import type { Container, ContainerRuntime } from "../../container-runtime/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { Restarted } from "../contract.js";
import type { Parts } from "../feature.js";
import type { NodeObjects, OwnPod } from "../objects/node-objects.js";
import { sidecarsOf, summaryOf } from "../objects/pod-table.js";
import { hasEnded, type Pod } from "../objects/types.js";
import type { Audit } from "./audit.js";
import { listContainers, runtimeFailed } from "./containers.js";
import { checkRestartable, riskOf } from "./restart-checks.js";

/** Kubelet makes a request every 10 s. */
const KUBELET_WAIT_MS = 15_000;
/** Kubelet forgets a deleted pod in its next cleanups, which are 2 s apart. A busy one gets a second, longer try. */
const READMISSION = { hiddenMs: [6_000, 20_000], waitMs: 15_000 };
/** Kubelet waits 10 s before a second restart, and twice as long before each later one. */
const START_WAIT_MS = 45_000;
const MAX_GRACE_SECONDS = 120;
const CHECK_MS = 250;

export class Restarts {
  /** The pods that are being restarted, by UID. */
  private readonly active = new Set<string | undefined>();

  constructor(
    private readonly parts: Parts,
    private readonly objects: NodeObjects,
    private readonly runtime: ContainerRuntime,
  ) {}

  /** Once it has begun, it goes on even if the caller leaves. */
  async restart(own: OwnPod, force: boolean, audit: Audit): Promise<Restarted> {
    const { pod } = own;
    checkRestartable(own);
    if (this.active.has(pod.metadata.uid)) refuse(409, `pod ${pod.metadata.name} is being restarted already`);
    this.active.add(pod.metadata.uid);
    try {
      const running = (await listContainers(pod, this.runtime)).filter(
        (each) => each.state === "running" && isLasting(pod, each),
      );
      if (!force) await this.checkWouldStart(pod);
      if (hasEnded(pod.status)) {
        await audit("SiteRestart", `had kubelet admit the pod again after ${pod.status.reason}`);
        await this.readmit(pod);
      } else if (running.some((each) => isMain(pod, each))) {
        await audit("SiteRestart", "restarted the pod's containers");
        await this.stop(pod, running);
      } else
        refuse(
          409,
          `no main container of pod ${pod.metadata.name} runs, as it is in ${summaryOf(pod).word}. Kubelet keeps trying; see \`kubectl describe pod\``,
        );
      return await this.outcome(pod, running);
    } finally {
      this.active.delete(pod.metadata.uid);
    }
  }

  private async checkWouldStart(pod: Pod): Promise<void> {
    const { hub, kubelet } = this.parts;
    const isHeard = await waitFor(KUBELET_WAIT_MS, () => kubelet.isRunning);
    const risk = isHeard ? await riskOf(pod, hub, this.runtime) : `kubelet on ${hub.nodeName} is silent`;
    if (risk)
      refuse(
        409,
        `pod ${pod.metadata.name} might stay down, since ${risk}. Nothing was stopped; --force goes on anyway`,
      );
  }

  private async stop(pod: Pod, running: Container[]): Promise<void> {
    const { restartPolicy = "Always", terminationGracePeriodSeconds = 30 } = pod.spec;
    // With `OnFailure`, a container that exits cleanly has finished. One that is killed has failed.
    const seconds = restartPolicy === "Always" ? Math.min(Number(terminationGracePeriodSeconds), MAX_GRACE_SECONDS) : 0;
    // Sidecars stop last, as they do when kubelet ends a pod.
    for (const group of [running.filter((each) => isMain(pod, each)), running.filter((each) => !isMain(pod, each))])
      await Promise.all(group.map(({ id }) => this.runtime.stopContainer(id, seconds))).catch(runtimeFailed);
  }

  private async readmit({ metadata: { namespace = "", name, uid = "" }, status: before }: Pod): Promise<void> {
    // Kubelet reports a pod at once when it admits or rejects it.
    const isJudged = async (): Promise<boolean> =>
      (await this.objects.pod(namespace, name))?.pod.status.message !== before.message;
    for (const ms of READMISSION.hiddenMs) {
      await this.parts.hiddenPods.hide(uid, ms);
      if (await waitFor(READMISSION.waitMs, isJudged)) return;
    }
  }

  private async outcome(before: Pod, stopped: Container[]): Promise<Restarted> {
    const { namespace = "", name } = before.metadata;
    const hasFinished = (container: string): boolean =>
      before.spec.restartPolicy === "OnFailure" &&
      before.status.containerStatuses?.find((each) => each.name === container)?.state?.terminated?.exitCode === 0;
    const wanted = [...before.spec.containers.map((each) => each.name), ...sidecarsOf(before)].filter(
      (each) => !hasFinished(each),
    );
    let [pod, isRunning] = [before, false];
    await waitFor(START_WAIT_MS, async () => {
      pod = (await this.objects.pod(namespace, name))?.pod ?? refuse(404, `pod ${name} was deleted meanwhile`);
      const fresh = (await listContainers(pod, this.runtime)).filter(
        ({ id, state }) => state === "running" && !stopped.some((each) => each.id === id),
      );
      isRunning = wanted.every((each) => fresh.some((container) => container.name === each));
      return isRunning || hasEnded(pod.status);
    });
    const node = this.parts.hub.nodeName;
    const detail =
      pod.status.message ??
      pod.status.containerStatuses?.find(({ state }) => state?.waiting?.message)?.state?.waiting?.message;
    const state = `is not running yet on ${node}, but in ${summaryOf(pod).word}${detail ? `: ${detail}` : ""}`;
    return { node, isRunning, message: `pod ${namespace}/${name} ${isRunning ? `was restarted on ${node}` : state}` };
  }
}

function isMain({ spec }: Pod, { name }: Container): boolean {
  return spec.containers.some((each) => each.name === name);
}

/** Whether kubelet starts it again. It does not for a debug container, and an init container is left to finish. */
function isLasting(pod: Pod, container: Container): boolean {
  return isMain(pod, container) || sidecarsOf(pod).includes(container.name);
}

async function waitFor(ms: number, condition: () => boolean | Promise<boolean>): Promise<boolean> {
  for (const deadline = performance.now() + ms; !(await condition()); await sleep(CHECK_MS))
    if (performance.now() > deadline) return false;
  return true;
}
