/** Starts and ends drills, one at a time, and gives the Node back to the scheduler after each. */
import type { AutonomyApi, autonomyFlags } from "../autonomy/index.js";
import { Backoff, Emitter, messageOf, race, sleepUntil, USER_AGENT, withinTime } from "../base/index.js";
import { type Api, apiOf } from "../cache/index.js";
import { LinkError } from "../cloud/index.js";
import { ContainerRuntime } from "../container-runtime/index.js";
import type { PoolApi } from "../coordinator/index.js";
import { refusal } from "../operations/index.js";
import type { Hub, Reply } from "../proxy/index.js";
import type { RefusedRequests } from "../refused-requests/index.js";
import { readBootId, takeBaseline } from "./baseline.js";
import { DRILL_ANNOTATION, type DrillReport, type DrillRequest } from "./contract.js";
import type { KubeletWrites } from "./kubelet-writes.js";
import { getNode, isNotReady } from "./objects.js";
import { type Outcome, Rehearsal } from "./rehearsal.js";
import { holdNode, releaseNode } from "./scheduling.js";
import type { DrillStore } from "./store.js";

export interface DrillParts extends Hub<typeof autonomyFlags> {
  store: DrillStore;
  pool: PoolApi;
  readiness: AutonomyApi;
  refused: { list(): RefusedRequests[] };
}

/** A start takes a few requests, even on a slow link. The taint outlasts the drill by as much, if the hub is gone. */
const START_LIMIT_MS = 30_000;
/** The result waits this long for the release of the Node, so that a script may schedule pods as soon as it has it. */
const RELEASE_WAIT_MS = 5_000;
const RELEASE_RETRY_MS = { first: 1_000, max: 60_000 };
const NOT_RELEASED = "drill-not-released";

interface Running {
  rehearsal: Rehearsal;
  report: DrillReport;
  /** On the monotonic clock. */
  deadline: number;
}

export class Drills {
  /** Set while the link is cut. */
  kubeletWrites: KubeletWrites | undefined;
  private running: Running | undefined;
  /** Set while a drill starts, runs or ends, and while the Node is released. */
  private isBusy = false;
  private readonly started = new Emitter();
  private readonly stopAsked = new Emitter();
  private readonly ended = new Emitter();
  private readonly api: Api;
  private readonly runtime: ContainerRuntime;

  constructor(private readonly parts: DrillParts) {
    this.api = apiOf(parts.cloud, USER_AGENT, "drill");
    this.runtime = new ContainerRuntime(parts.settings["cri-endpoint"]);
  }

  /** Resolves to the refusal, or to undefined once the drill runs. */
  async start(request: DrillRequest): Promise<Reply | undefined> {
    const refused = this.refusalNow();
    if (refused) return refused;
    this.isBusy = true;
    try {
      return await this.begin(request, AbortSignal.timeout(START_LIMIT_MS));
    } catch (error) {
      return refusal(503, `the drill could not start: ${messageOf(error)}`, "see `edgehub status`, and try again");
    } finally {
      this.isBusy = this.running !== undefined;
      this.started.emit();
    }
  }

  /** Goes on with the drill that was running when the hub last stopped, if its deadline has not passed. */
  async resume(): Promise<void> {
    const { store } = this.parts;
    const { report } = store.state;
    if (report?.state !== "running") return;
    const [baseline, bootId, now] = [await store.readBaseline(), await readBootId(), Date.now()];
    const leftMs = Date.parse(report.endsAt) - now;
    // A board with no clock battery may start in the past, and then nobody knows how much time is left.
    if (!baseline || leftMs <= 0 || now < Date.parse(report.startedAt)) {
      const cause =
        leftMs <= 0 ? "the hub was not running at the deadline" : "its record was lost, or the clock went back";
      return this.record(report, { state: "interrupted", cause, refused: this.refusedInDrill() });
    }
    if (bootId !== baseline.bootId) {
      baseline.bootId = bootId;
      for (const pod of baseline.pods)
        Object.assign(pod, { isRestarted: !pod.skipped, spared: undefined, sandboxIds: [], stoppedAt: now });
      await store.saveBaseline(baseline);
    }
    const rehearsal = new Rehearsal(this.parts, true, async () => baseline);
    this.running = { rehearsal, report, deadline: performance.now() + leftMs };
    this.kubeletWrites = rehearsal.kubeletWrites;
    this.isBusy = true;
  }

  /** Ends the drill now. Resolves to whether one was running. */
  async stop(): Promise<boolean> {
    if (!this.running) return false;
    const ended = this.ended.next(AbortSignal.timeout(START_LIMIT_MS));
    this.stopAsked.emit();
    await ended;
    return true;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { store, cloud } = this.parts;
    const backoff = new Backoff(RELEASE_RETRY_MS.first, RELEASE_RETRY_MS.max);
    while (!signal.aborted) {
      if (this.running) await this.finish(this.running, signal);
      else if (store.state.heldNodeUid && !this.isBusy) {
        this.isBusy = true;
        await this.release(signal);
        this.isBusy = false;
        if (store.state.heldNodeUid) await sleepUntil(backoff.nextMs(), [this.started, cloud.linkChanged], signal);
      } else await this.started.next(signal);
    }
  }

  private refusalNow(): Reply | undefined {
    const { cloud, cache, pool } = this.parts;
    const peers = pool.relayedPeers();
    if (this.running) {
      const cause = `a drill is running until ${this.running.report.endsAt}`;
      return refusal(409, cause, "wait for it with `edgehub drill --result`, or end it with `edgehub drill --stop`");
    }
    if (this.isBusy) return refusal(409, "another drill is starting or ending", "try again in a moment");
    if (!cache.isPersistent)
      return refusal(409, "this hub keeps nothing for an outage", "run a drill where --working-mode is edge");
    if (cloud.link.state !== "online")
      return refusal(
        409,
        `the link is ${cloud.link.state}, so this outage is real`,
        "try again when `edgehub status` says online",
      );
    if (peers.length > 0)
      return refusal(
        409,
        `a drill would cut off ${peers.join(", ")}, whose traffic this node carries`,
        "repair their links first",
      );
    return undefined;
  }

  private async begin({ seconds, restartPods }: DrillRequest, signal: AbortSignal): Promise<Reply | undefined> {
    const { nodeName, store, pool, log } = this.parts;
    const sandboxes = restartPods ? await this.runtime.sandboxes().catch((error) => messageOf(error)) : undefined;
    if (typeof sandboxes === "string") {
      const hint = "give the hub --cri-endpoint and access to that socket, or leave out --restart-pods";
      return refusal(409, `the hub cannot reach the container runtime (${sandboxes})`, hint);
    }
    const node = await getNode(this.api, nodeName, signal);
    if (isNotReady(node))
      return refusal(409, "the Node is not ready", "see `kubectl describe node`, and repair it first");
    const save = async (saving: Promise<boolean>): Promise<void> => {
      if (!(await saving)) throw new Error("the disk cannot be written");
    };
    const { uid } = node.metadata;
    const ms = seconds * 1000;
    await save(store.update({ heldNodeUid: uid }));
    const scheduling = await holdNode(
      this.api,
      { name: nodeName, uid },
      new Date(Date.now() + ms + START_LIMIT_MS),
      signal,
    );

    const options = { nodeName, sandboxes, isInPool: pool.site.pool !== undefined };
    const rehearsal = new Rehearsal(this.parts, false, (api) => takeBaseline(api, options, signal));
    this.kubeletWrites = rehearsal.kubeletWrites;
    const last = store.state.report;
    try {
      await save(store.saveBaseline(await rehearsal.baseline));
      const [now, deadline] = [Date.now(), performance.now() + ms];
      const [startedAt, endsAt] = [new Date(now).toISOString(), new Date(now + ms).toISOString()];
      const lists = { pods: [], refused: [], obstacles: [] };
      const report: DrillReport = { state: "running", startedAt, endsAt, restartPods, scheduling, ...lists };
      await save(store.update({ report }));
      this.running = { rehearsal, report, deadline };
      log.info({ endsAt, restartPods, scheduling }, "a drill has begun");
      return undefined;
    } catch (error) {
      this.close(rehearsal);
      await store.update({ report: last });
      throw error;
    }
  }

  private async finish({ rehearsal, report, deadline }: Running, signal: AbortSignal): Promise<void> {
    let outcome: Outcome = { state: "interrupted", cause: "it was stopped" };
    await race(signal, [
      (inner) => this.stopAsked.next(inner),
      async (inner) => {
        const judged = await rehearsal.run(deadline - performance.now(), this.runtime, inner);
        if (!inner.aborted) outcome = judged;
      },
    ]).catch((error) => {
      outcome = { state: "interrupted", cause: `the hub failed: ${messageOf(error)}` };
    });
    // The hub is stopping, and its next start goes on with the drill.
    if (signal.aborted) return;
    const refused = this.refusedInDrill();
    this.close(rehearsal);
    await withinTime(RELEASE_WAIT_MS, signal, (limit) => this.release(limit));
    await this.record(report, { ...outcome, refused });
  }

  private close(rehearsal: Rehearsal): void {
    this.kubeletWrites = undefined;
    rehearsal.close();
  }

  /** Kubelet's own statuses are left out. They are refused in every outage, and no pod waits for them. */
  private refusedInDrill(): RefusedRequests[] {
    return this.parts.refused
      .list()
      .filter(({ outage, drill }) => outage === "current" && drill)
      .filter(({ client, resource }) => client !== "kubelet" || resource !== "pods/status")
      .map((row) => ({ ...row, outage: "last" }));
  }

  private async record(report: DrillReport, outcome: Outcome): Promise<void> {
    const { store, log } = this.parts;
    log.info({ result: outcome.state, cause: outcome.cause }, "the drill has ended");
    const saving = [
      store.update({ report: { ...report, ...outcome, endedAt: new Date().toISOString() } }),
      store.deleteBaseline(),
    ];
    this.running = undefined;
    this.isBusy = false;
    this.ended.emit();
    await Promise.all(saving);
  }

  private async release(signal: AbortSignal): Promise<void> {
    const { nodeName, store, problems } = this.parts;
    try {
      await releaseNode(this.api, { name: nodeName, uid: store.state.heldNodeUid ?? "" }, signal);
      await store.update({ heldNodeUid: undefined });
      problems.clear(NOT_RELEASED);
    } catch (error) {
      if (error instanceof LinkError || signal.aborted) return;
      problems.report({
        code: NOT_RELEASED,
        message: `the Node may still be closed to new pods after a drill: ${messageOf(error)}`,
        hint: `the hub keeps trying; or remove the annotation ${DRILL_ANNOTATION}, and uncordon the Node`,
      });
    }
  }
}
