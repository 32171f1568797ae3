import { Emitter, sleep } from "../base/index.js";
import { type Cache, NODE_IDENTITY, type ResetReason } from "../cache/index.js";
import { nameIn, type Query, type ResourceType } from "../kube/index.js";
import { nodeQuery, OwnView, podsQuery, TYPES } from "../node/index.js";
import { checkDependencies, type Disk, type Finding, isOutdated } from "./check-dependencies.js";
import { verdictOn } from "./condition.js";
import { type Dependency, keyOfQuery } from "./dependencies.js";
import { diskIssues, type StoreHealth } from "./disk-health.js";
import { type FetchOptions, fetchDependency } from "./fetch-dependency.js";
import { type NodeFacts, readNode } from "./node-facts.js";
import { Prefetcher } from "./prefetcher.js";
import { badAnnotation, isAwaited, isLacking, issueOf, type ReadinessIssue, warningsOf } from "./readiness-issues.js";
import { type PodFacts, readPod } from "./references.js";
import { Reporter, type ReporterOptions } from "./reporter.js";
import type { AutonomySpec } from "./spec.js";
import { renewAfterReset } from "./stored-tokens.js";
import { Sweeper } from "./sweeper.js";

export interface AutonomyOptions extends FetchOptions, Omit<ReporterOptions, "isLive"> {
  /** Holds the views that are kept off the disk. */
  ephemeralCache: Cache;
  storage: StoreHealth;
  /** Whether the operator keeps kubelet's reads of this off the disk. */
  isExcluded(type: ResourceType, subresource?: string): boolean;
}

/** A round asks the cloud nothing. One runs at each change, though not more often than `least`, and else at `max`. */
const ROUND_GAP_MS = { least: 100, max: 1_000 };
/** Someone waits for a check, so it does not wait for the slowest fetch. */
const CHECK_FETCHES_MS = 10_000;
/** Kubelet is about to read what a new pod needs, and the hub would only double its requests. */
const HEAD_START_MS = 3_000;
const SWEEP_MS = 10_000;
/** A change to one of these can change what is needed or what exists. */
const SURVEYED = new Set(
  [
    TYPES.Node,
    TYPES.Pod,
    TYPES.ConfigMap,
    TYPES.Secret,
    TYPES.PersistentVolumeClaim,
    TYPES.PersistentVolume,
    TYPES.VolumeAttachment,
  ].map(({ resource }) => resource),
);

/** Judges whether the node would survive an offline reboot, mends what it can, and has the verdict reported. */
export class Autonomy {
  readonly reporter: Reporter;
  readonly gaps: Prefetcher;
  readonly sweeper: Sweeper;
  issues: ReadinessIssue[] = [];
  private autonomySpec: AutonomySpec = { kind: "off" };
  private findings: Finding[] = [];
  private surveyed: { node: NodeFacts | undefined; pods: PodFacts[] } = { node: undefined, pods: [] };
  private surveying: Promise<void> | undefined;
  private lastReset: ResetReason | undefined;
  private isSurveyDue = true;
  private isRoundDue = false;
  private sweptAt = 0;
  private readonly rounds = { begun: 0, ended: 0 };
  private readonly roundEnded = new Emitter();
  private readonly woken = new Emitter();
  private readonly specChanged = new Emitter();
  private readonly node: OwnView<NodeFacts>;
  private readonly pods: OwnView<PodFacts>;
  private readonly disk: Disk;

  constructor(private readonly options: AutonomyOptions) {
    const { nodeName, cache, ephemeralCache, tokens } = options;
    const cacheOf = (type: ResourceType): Cache => (options.isExcluded(type) ? ephemeralCache : cache);
    this.node = new OwnView(cacheOf(TYPES.Node), nodeQuery(nodeName), readNode);
    this.pods = new OwnView(cacheOf(TYPES.Pod), podsQuery(nodeName), readPod);
    this.disk = { cache, tokens: tokens.table };
    this.reporter = new Reporter({ ...options, isLive: () => this.node.isLive });
    this.gaps = new Prefetcher(
      (need, signal) => fetchDependency(options, need, signal),
      () => this.wake(),
    );
    this.sweeper = new Sweeper(cache, tokens.table);

    for (const { catalog } of new Set([cache, ephemeralCache])) {
      catalog.changed.add(({ record: { spec } }) => {
        if (spec.identity !== NODE_IDENTITY) return;
        const isAwaitedType = ({ need, found }: Finding): boolean =>
          found.kind !== "held" && need.kind !== "token" && need.query.resource === spec.query.resource;
        if (SURVEYED.has(spec.query.resource) || this.findings.some(isAwaitedType)) this.wake();
      });
    }
    options.cloud.linkChanged.add(() => {
      this.gaps.retrySoon();
      this.reporter.retrySoon();
    });
  }

  get isEnabled(): boolean {
    return this.autonomySpec.kind === "on";
  }

  /** Unlike the condition, it allows no grace. */
  get isReady(): boolean {
    return this.isEnabled && this.issues.every(({ weight }) => weight === "warning");
  }

  followNode(signal: AbortSignal): Promise<void> {
    return this.node.keepCurrent(signal);
  }

  /** Renews the pods' tokens after each reset of the cache, also where autonomy is off. */
  async followResets(signal: AbortSignal): Promise<void> {
    const { wasReset } = this.options.cache;
    let renewing = new AbortController();
    const unsubscribe = wasReset.add((reason) => {
      this.lastReset = reason;
      renewing.abort();
    });
    const stop = (): void => renewing.abort();
    signal.addEventListener("abort", stop);
    try {
      while (!signal.aborted) {
        const reason = this.lastReset;
        [this.lastReset, renewing] = [undefined, new AbortController()];
        if (reason) await renewAfterReset(this.options, reason, renewing.signal);
        else await wasReset.next(signal);
      }
    } finally {
      unsubscribe();
      signal.removeEventListener("abort", stop);
    }
  }

  /** Only an autonomous node needs its pods known while kubelet is not watching them. */
  async followPods(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const off = new AbortController();
      const changed = this.specChanged.next(signal).then(() => off.abort());
      if (this.isEnabled) await this.pods.keepCurrent(off.signal);
      await changed;
    }
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      this.isRoundDue = false;
      this.rounds.begun++;
      await this.round(signal);
      this.rounds.ended = this.rounds.begun;
      this.roundEnded.emit();
      await sleep(ROUND_GAP_MS.least, signal);
      if (!this.isRoundDue) await this.rest(signal);
    }
    await Promise.all([this.gaps.ended(), this.reporter.ended()]);
  }

  /** Surveys the disk afresh and tries at once to fetch what it lacks. Resolves when the findings show the result. */
  async check(signal: AbortSignal): Promise<void> {
    this.gaps.retryNow();
    await this.nextRound(signal);
    await Promise.race([this.gaps.ended(), sleep(CHECK_FETCHES_MS, signal)]);
    await this.nextRound(signal);
  }

  /** Whether kubelet needs the object that `query` names, to start or for one of the node's pods. */
  async needs(query: Query): Promise<boolean> {
    // A starting server refuses hundreds of objects at once, and one survey answers for them all.
    this.surveying ??= this.surveyNow().finally(() => {
      this.surveying = undefined;
    });
    await this.surveying;
    if (query.resource === TYPES.Pod.resource)
      return this.surveyed.pods.some(({ name }) => name === `${query.namespace}/${nameIn(query)}`);
    const key = keyOfQuery(query);
    return this.findings.some(({ need }) => need.key === key);
  }

  private async surveyNow(): Promise<void> {
    const [node] = (await this.node.read()) ?? [];
    await this.refreshSurvey(node, (await this.pods.read()) ?? []);
  }

  private async nextRound(signal: AbortSignal): Promise<void> {
    const awaited = this.rounds.begun + 1;
    this.wake();
    while (this.rounds.ended < awaited && !signal.aborted) await this.roundEnded.next(signal);
  }

  private wake(): void {
    this.isSurveyDue = this.isRoundDue = true;
    this.woken.emit();
  }

  private async rest(signal: AbortSignal): Promise<void> {
    const timer = setTimeout(() => this.woken.emit(), ROUND_GAP_MS.max);
    await this.woken.next(signal);
    clearTimeout(timer);
  }

  private async round(signal: AbortSignal): Promise<void> {
    const { cache, cloud } = this.options;
    const [node] = (await this.node.read()) ?? [];
    const autonomySpec: AutonomySpec = cache.keeps ? (node?.autonomySpec ?? this.autonomySpec) : { kind: "off" };
    const wasEnabled = this.isEnabled;
    const refused = autonomySpec.kind === "off" && autonomySpec.problem ? [badAnnotation(autonomySpec.problem)] : [];
    if (autonomySpec.kind === "off") this.gaps.update([], 0);
    this.issues = autonomySpec.kind === "on" ? await this.inspect(node) : refused;
    this.autonomySpec = autonomySpec;
    if (this.isEnabled !== wasEnabled) this.specChanged.emit();

    this.reporter.update(node, node && verdictOn(autonomySpec, this.issues));
    if (cloud.link.state === "offline") return;
    this.gaps.startDueFetches(signal);
    this.reporter.startPatchIfDue(signal);
    if (node && cache.keeps && performance.now() - this.sweptAt >= SWEEP_MS) await this.sweep(node);
  }

  private async inspect(node: NodeFacts | undefined): Promise<ReadinessIssue[]> {
    const pods = await this.pods.read();
    await this.refreshSurvey(node, pods ?? []);
    const isExcluded = (need: Dependency): boolean =>
      need.kind === "token"
        ? this.options.isExcluded(TYPES.ServiceAccount, "token")
        : this.options.isExcluded(need.query);
    const isWatched = ({ found }: Finding): boolean =>
      found.kind === "absent" && this.options.cache.reflectorOf(found.view) !== undefined;
    const isTrusted = this.reporter.status === "True";
    const lacking = this.findings.filter(isLacking);
    const fetchable = lacking.filter((each) => !isExcluded(each.need) && !isAwaited(each) && !isWatched(each));
    this.gaps.update(
      fetchable.map(({ need }) => need),
      isTrusted ? HEAD_START_MS : 0,
    );

    const circumstances = { isExcluded, isTrusted, gap: (need: Dependency) => this.gaps.about(need) };
    const ofNeeds = lacking.map((finding) => issueOf(finding, circumstances));
    return [
      ...(await diskIssues(this.options.storage)),
      ...new Map(ofNeeds.map((issue) => [`${issue.pod} ${issue.message}`, issue])).values(),
      ...(pods ?? []).flatMap(warningsOf),
    ];
  }

  private async refreshSurvey(node: NodeFacts | undefined, pods: PodFacts[]): Promise<void> {
    const { surveyed } = this;
    const isSame =
      node === surveyed.node &&
      pods.length === surveyed.pods.length &&
      pods.every((pod, at) => pod === surveyed.pods[at]);
    if (isSame && !this.isSurveyDue && !(await isOutdated(this.disk, this.findings))) return;
    this.isSurveyDue = false;
    this.findings = await checkDependencies(this.disk, node ?? { name: this.options.nodeName, attached: [] }, pods);
    this.surveyed = { node, pods };
  }

  private async sweep(node: NodeFacts): Promise<void> {
    const pods = this.pods.isLive ? await this.pods.read() : undefined;
    if (!pods) return;
    this.sweptAt = performance.now();
    await this.refreshSurvey(node, pods);
    await this.sweeper.sweep(pods, this.findings);
  }
}
