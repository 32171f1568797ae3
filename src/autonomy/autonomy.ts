import { Emitter, Notifier, race, sleep } from "../base/index.js";
import { NODE_IDENTITY, type ResetReason } from "../cache/index.js";
import { nameIn, type Query } from "../kube/index.js";
import { OwnView, type OwnViewSource, TYPES } from "../node/index.js";
import { checkDependencies, type Disk, type Finding, isOutdated } from "./check-dependencies.js";
import { desiredCondition } from "./condition.js";
import { type Dependency, keyOfQuery, POD_DEPENDENCY_TYPES } from "./dependencies.js";
import { diskIssues, type StoreHealth } from "./disk-health.js";
import { type FetchOptions, fetchDependency } from "./fetch-dependency.js";
import { AUTONOMY } from "./names.js";
import { type NodeInfo, readNode } from "./node-info.js";
import { type PodInfo, readPod } from "./pod-info.js";
import { Prefetcher } from "./prefetcher.js";
import {
  badAnnotation,
  isMissing,
  isPodWaiting,
  issueOf,
  type ReadinessIssue,
  warningsOf,
} from "./readiness-issues.js";
import { Reporter, type ReporterOptions } from "./reporter.js";
import type { AutonomySpec } from "./spec.js";
import { renewAfterReset } from "./stored-tokens.js";
import { Sweeper } from "./sweeper.js";

export interface AutonomyOptions extends OwnViewSource, FetchOptions, Omit<ReporterOptions, "isLive"> {
  storage: StoreHealth;
}

/** A round reads only the cache. One runs after each change, and the time between two stays in these bounds. */
const ROUND_INTERVAL_MS = { min: 100, max: 1_000 };
/** A caller is waiting for `check`, so it does not wait for the slowest fetch. */
const CHECK_TIMEOUT_MS = 10_000;
/** Delays the prefetch for a new pod. Kubelet is about to request the same objects itself. */
const HEAD_START_MS = 3_000;
const SWEEP_INTERVAL_MS = 10_000;
/** A change to one of these resources can change the dependencies, or which of them exist. */
const CHECKED_RESOURCES = new Set([TYPES.Node, TYPES.Pod, ...POD_DEPENDENCY_TYPES].map(({ resource }) => resource));

/**
 * Decides whether the node would survive a reboot without the cloud. Each round looks up the dependencies of kubelet
 * and its pods on disk, prefetches the missing ones, and reports the result as the Node's `Autonomy` condition.
 */
export class Autonomy {
  readonly reporter: Reporter;
  readonly prefetcher: Prefetcher;
  readonly sweeper: Sweeper;
  issues: ReadinessIssue[] = [];
  private autonomySpec: AutonomySpec = { kind: "off" };
  private findings: Finding[] = [];
  private lastChecked: { node: NodeInfo | undefined; pods: PodInfo[] } = { node: undefined, pods: [] };
  private checking: Promise<void> | undefined;
  private lastReset: ResetReason | undefined;
  private isCheckDue = true;
  private sweptAt = 0;
  private readonly rounds = { started: 0, ended: 0 };
  private readonly roundEnded = new Emitter();
  private readonly roundDue = new Notifier();
  private readonly enabledChanged = new Emitter();
  private readonly node: OwnView<NodeInfo>;
  private readonly pods: OwnView<PodInfo>;
  private readonly disk: Disk;

  constructor(private readonly options: AutonomyOptions) {
    const { cache, ephemeralCache, tokens } = options;
    this.node = new OwnView(options, "Node", readNode);
    this.pods = new OwnView(options, "Pod", readPod);
    this.disk = { cache, tokens: tokens.table };
    this.reporter = new Reporter({ ...options, isLive: () => this.node.isLive });
    this.prefetcher = new Prefetcher(
      (dependency, signal) => fetchDependency(options, dependency, signal),
      () => this.wake(),
    );
    this.sweeper = new Sweeper(cache, tokens.table);

    for (const { catalog } of new Set([cache, ephemeralCache])) {
      catalog.changed.add(({ record: { spec } }) => {
        if (spec.identity !== NODE_IDENTITY) return;
        const isMissingOfType = ({ dependency, lookup }: Finding): boolean =>
          lookup.kind !== "cached" && dependency.kind !== "token" && dependency.query.resource === spec.query.resource;
        if (CHECKED_RESOURCES.has(spec.query.resource) || this.findings.some(isMissingOfType)) this.wake();
      });
    }
    options.cloud.linkChanged.add(() => {
      this.prefetcher.retrySoon();
      this.reporter.retrySoon();
    });
  }

  get isEnabled(): boolean {
    return this.autonomySpec.kind === "on";
  }

  /** Unlike the condition, this gives a missing dependency no grace period. */
  get isReady(): boolean {
    return this.isEnabled && this.issues.every(({ severity }) => severity === "warning");
  }

  followNode(signal: AbortSignal): Promise<void> {
    return this.node.keepCurrent(AUTONOMY, signal);
  }

  /** Renews the pods' tokens after each reset of the cache, also where autonomy is off. */
  async followResets(signal: AbortSignal): Promise<void> {
    const { wasReset } = this.options.cache;
    const unsubscribe = wasReset.add((reason) => {
      this.lastReset = reason;
    });
    const nextReset = (stop: AbortSignal): Promise<void> => wasReset.next(stop);
    try {
      while (!signal.aborted) {
        const reason = this.lastReset;
        this.lastReset = undefined;
        if (reason) await race(signal, [nextReset, (stop) => renewAfterReset(this.options, reason, stop)]);
        else await nextReset(signal);
      }
    } finally {
      unsubscribe();
    }
  }

  /** Keeps the pod list current while autonomy is on. Other nodes need it only while kubelet watches it. */
  async followPods(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const off = new AbortController();
      const changed = this.enabledChanged.next(signal).then(() => off.abort());
      if (this.isEnabled) await this.pods.keepCurrent(AUTONOMY, off.signal);
      await changed;
    }
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      this.rounds.started++;
      await this.round(signal);
      this.rounds.ended = this.rounds.started;
      this.roundEnded.emit();
      await sleep(ROUND_INTERVAL_MS.min, signal);
      await this.roundDue.next(signal, ROUND_INTERVAL_MS.max);
    }
    await Promise.all([this.prefetcher.ended(), this.reporter.ended()]);
  }

  /** Checks the disk again and fetches what is missing at once. Resolves when `issues` shows the result. */
  async check(signal: AbortSignal): Promise<void> {
    this.prefetcher.retryNow();
    await this.nextRound(signal);
    await Promise.race([this.prefetcher.ended(), sleep(CHECK_TIMEOUT_MS, signal)]);
    await this.nextRound(signal);
  }

  /** Whether kubelet needs the object that `query` names, to start or for one of the node's pods. */
  async isRequired(query: Query): Promise<boolean> {
    // A starting API server refuses hundreds of objects at once, so concurrent callers share one check.
    this.checking ??= this.refreshFindingsNow().finally(() => {
      this.checking = undefined;
    });
    await this.checking;
    if (query.resource === TYPES.Pod.resource)
      return this.lastChecked.pods.some(({ name }) => name === `${query.namespace}/${nameIn(query)}`);
    const key = keyOfQuery(query);
    return this.findings.some(({ dependency }) => dependency.key === key);
  }

  private async refreshFindingsNow(): Promise<void> {
    const [node] = (await this.node.read()) ?? [];
    await this.refreshFindings(node, (await this.pods.read()) ?? []);
  }

  private async nextRound(signal: AbortSignal): Promise<void> {
    const target = this.rounds.started + 1;
    this.wake();
    while (this.rounds.ended < target && !signal.aborted) await this.roundEnded.next(signal);
  }

  private wake(): void {
    this.isCheckDue = true;
    this.roundDue.notify();
  }

  private async round(signal: AbortSignal): Promise<void> {
    const { cache, cloud } = this.options;
    const [node] = (await this.node.read()) ?? [];
    const autonomySpec: AutonomySpec = cache.isPersistent ? (node?.autonomySpec ?? this.autonomySpec) : { kind: "off" };
    const wasEnabled = this.isEnabled;
    const annotationIssues =
      autonomySpec.kind === "off" && autonomySpec.problem ? [badAnnotation(autonomySpec.problem)] : [];
    if (autonomySpec.kind === "off") this.prefetcher.update([], 0);
    this.issues = autonomySpec.kind === "on" ? await this.findIssues(node) : annotationIssues;
    this.autonomySpec = autonomySpec;
    if (this.isEnabled !== wasEnabled) this.enabledChanged.emit();

    this.reporter.update(node, node && desiredCondition(autonomySpec, this.issues));
    if (cloud.link.state === "offline") return;
    this.prefetcher.startDueFetches(signal);
    this.reporter.startPatchIfDue(signal);
    if (node && cache.isPersistent && performance.now() - this.sweptAt >= SWEEP_INTERVAL_MS) await this.sweep(node);
  }

  private async findIssues(node: NodeInfo | undefined): Promise<ReadinessIssue[]> {
    const pods = await this.pods.read();
    await this.refreshFindings(node, pods ?? []);
    const { exclusions } = this.options;
    const isExcluded = (dependency: Dependency): boolean =>
      dependency.kind === "token"
        ? exclusions.excludesForKubelet(TYPES.ServiceAccount, "token")
        : exclusions.excludesForKubelet(dependency.query);
    const isWatched = ({ lookup }: Finding): boolean =>
      lookup.kind === "absent" && this.options.cache.reflectorOf(lookup.view) !== undefined;
    const isConditionTrue = this.reporter.status === "True";
    const missing = this.findings.filter(isMissing);
    const fetchable = missing.filter((each) => !isExcluded(each.dependency) && !isPodWaiting(each) && !isWatched(each));
    this.prefetcher.update(
      fetchable.map(({ dependency }) => dependency),
      isConditionTrue ? HEAD_START_MS : 0,
    );

    const context = { isExcluded, isConditionTrue, prefetcher: this.prefetcher };
    const dependencyIssues = missing.map((finding) => issueOf(finding, context));
    return [
      ...(await diskIssues(this.options.storage)),
      ...new Map(dependencyIssues.map((issue) => [`${issue.pod} ${issue.message}`, issue])).values(),
      ...(pods ?? []).flatMap(warningsOf),
    ];
  }

  private async refreshFindings(node: NodeInfo | undefined, pods: PodInfo[]): Promise<void> {
    const { lastChecked } = this;
    const isSame =
      node === lastChecked.node &&
      pods.length === lastChecked.pods.length &&
      pods.every((pod, at) => pod === lastChecked.pods[at]);
    if (isSame && !this.isCheckDue && !(await isOutdated(this.disk, this.findings))) return;
    this.isCheckDue = false;
    this.findings = await checkDependencies(this.disk, node ?? { name: this.options.nodeName, attached: [] }, pods);
    this.lastChecked = { node, pods };
  }

  private async sweep(node: NodeInfo): Promise<void> {
    const pods = this.pods.isLive ? await this.pods.read() : undefined;
    if (!pods) return;
    this.sweptAt = performance.now();
    await this.refreshFindings(node, pods);
    await this.sweeper.sweep(pods, this.findings);
  }
}
