/** One drill, from the cut of the link to its verdict. */
import { messageOf, race, sleep, type Unsubscribe, USER_AGENT, waitAtMost } from "../base/index.js";
import { type Api, apiOf } from "../cache/index.js";
import { type CloudClient, secondaryLink } from "../cloud/index.js";
import type { ContainerRuntime } from "../container-runtime/index.js";
import type { Baseline, BaselinePod } from "./baseline.js";
import type { DrillReport } from "./contract.js";
import type { DrillParts } from "./drills.js";
import { KubeletWrites } from "./kubelet-writes.js";
import { getNode, isNotReady } from "./objects.js";
import { judgePod } from "./verdict.js";

export type Outcome = Pick<DrillReport, "state" | "cause"> & Partial<DrillReport>;

/** Pods are evicted from a Node that is not ready for five minutes, by default. A reboot needs about this long. */
const NOT_READY = { limitMs: 60_000, checkMs: 10_000 };
/** Kubelet reads its Node and repeats each refused status every 10 s. This is four rounds. */
const KUBELET_SILENCE_MS = 40_000;
/** After a restart the hub needs two of those rounds to know every pod's status again. */
const RELEARN_MS = 20_000;
/** A slow container runtime must not prolong the drill. */
const CHECK_WAIT_MS = 5_000;
/** A heartbeat that is on its way at the end gets this long for its answer. */
const DRAIN_MS = 2_000;

export class Rehearsal {
  readonly kubeletWrites: KubeletWrites;
  readonly baseline: Promise<Baseline>;
  /** Kubelet's heartbeat and statuses take this link while the hub's own is offline. */
  private readonly link: CloudClient;
  private readonly api: Api;
  private readonly closing = new AbortController();
  private readonly stopSaving: Unsubscribe;
  private readonly beganAt = performance.now();

  /** It cuts the link first, so that the baseline is what the cache holds. */
  constructor(
    private readonly parts: DrillParts,
    private readonly isResumed: boolean,
    baselineFrom: (api: Api) => Promise<Baseline>,
  ) {
    const { nodeName, access, metrics, ownLink, log, store } = parts;
    this.link = secondaryLink(access, metrics, {});
    void this.link.run(this.closing.signal);
    this.api = apiOf(this.link, USER_AGENT, "drill");
    ownLink.startDrill("`edgehub drill` rehearses an outage");
    this.baseline = baselineFrom(this.api);
    const siteRegistries = parts.settings["site-registries"];
    const baseline = this.baseline.catch(() => undefined);
    this.kubeletWrites = new KubeletWrites({
      nodeName,
      cloud: this.link,
      api: this.api,
      baseline,
      siteRegistries,
      log,
    });
    this.stopSaving = this.kubeletWrites.baselineChanged.add(
      () => void this.baseline.then((now) => store.saveBaseline(now)),
    );
  }

  /** Resolves at the deadline, or sooner if the Node is at risk. The outcome means nothing if `signal` has aborted. */
  async run(ms: number, runtime: ContainerRuntime, signal: AbortSignal): Promise<Outcome> {
    const baseline = await this.baseline;
    const { pods } = baseline;
    void this.stopPods(pods, runtime);
    let cause: string | undefined;
    await race(signal, [
      (inner) => sleep(ms, inner),
      async (inner) => {
        await this.untilNodeIsAtRisk(inner);
        if (!inner.aborted) cause = "the Node was not ready for a minute, so the drill ended before any eviction";
      },
    ]);
    if (isNotReady({ status: baseline })) cause ??= "kubelet reports that the Node is not ready";
    const blocking = await this.obstacles();
    const results = pods.map((pod) => {
      const status = this.kubeletWrites.reported.get(pod.uid);
      const obstacle = blocking.find((problem) => problem.pod === `${pod.namespace}/${pod.name}`)?.message;
      return judgePod(pod, { status, obstacle, doubt: this.doubt(status !== undefined), now: Date.now() });
    });
    const state = cause || results.some(({ result }) => result === "failed") ? "failed" : "passed";
    return { state, cause, pods: results, obstacles: blocking.flatMap(({ pod, message }) => (pod ? [] : message)) };
  }

  close(): void {
    this.parts.ownLink.endDrill();
    this.stopSaving();
    setTimeout(() => this.closing.abort(), DRAIN_MS).unref();
  }

  /** They stop together, as in a power cut. */
  private async stopPods(pods: BaselinePod[], runtime: ContainerRuntime): Promise<void> {
    const stop = async (pod: BaselinePod): Promise<void> => {
      await Promise.all(pod.sandboxIds.map((id) => runtime.stopSandbox(id))).catch((error) =>
        this.parts.log.warn({ pod: pod.name, cause: messageOf(error) }, "a sandbox did not stop cleanly"),
      );
      Object.assign(pod, { sandboxIds: [], stoppedAt: Date.now() });
    };
    await Promise.all(pods.filter(({ sandboxIds }) => sandboxIds.length > 0).map(stop));
    this.kubeletWrites.baselineChanged.emit();
  }

  /** What the readiness check holds against the node. With autonomy off it knows only the pods that bypass the hub. */
  private async obstacles(): Promise<{ pod?: string | undefined; message: string }[]> {
    const { readiness } = this.parts;
    const found = [...readiness.status().problems];
    await waitAtMost(
      CHECK_WAIT_MS,
      readiness.apiClients().then((clients) => found.push(...clients)),
    );
    return found.filter(({ blocking, code }) => blocking && code !== "check-pending");
  }

  private doubt(isReported: boolean): string | undefined {
    const now = performance.now();
    if (now - this.kubeletWrites.heardAt > KUBELET_SILENCE_MS)
      return "kubelet has gone silent, so its state is unknown";
    const mayHaveMissed = this.isResumed && !isReported && now - this.beganAt < RELEARN_MS;
    return mayHaveMissed ? "the hub restarted just before the end, so its state is unknown" : undefined;
  }

  private async untilNodeIsAtRisk(signal: AbortSignal): Promise<void> {
    for (let notReadyMs = 0; !signal.aborted && notReadyMs < NOT_READY.limitMs; ) {
      await sleep(NOT_READY.checkMs, signal);
      // If the link is really down, an end of the drill would change nothing.
      const node = await getNode(this.api, this.parts.nodeName, signal).catch(() => undefined);
      if (node) notReadyMs = isNotReady(node) ? notReadyMs + NOT_READY.checkMs : 0;
      // The cloud marks the pods of such a Node not ready, so their statuses must be sent again.
      if (notReadyMs > 0) this.kubeletWrites.copied.clear();
    }
  }
}
