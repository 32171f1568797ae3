import { Announcer, Emitter, sleep } from "../base/index.js";
import type { Cloud } from "../cloud/index.js";
import type { ResourceType } from "../kube/index.js";
import type { PersistedValue } from "../storage/index.js";
import { bearsOnOverlay, type CachedObjects, isServices } from "./cached-objects.js";
import { MAX_HANDOVER_MS } from "./handover.js";
import type { KubeletReports } from "./kubelet-reports.js";
import { Overlay } from "./overlay.js";
import type { OwnPodStates } from "./own-pod-states.js";
import type { PeerPodStates, Peers } from "./peer-pod-states.js";
import type { PodEndpointState } from "./pod-endpoint-state.js";
import { OverlayTransformer } from "./transformer.js";

/** The limits that a review watches over are all many seconds long. */
const REVIEW_EVERY_MS = 1_000;
/** A review looks at every cached slice. In a large cluster it gets a tenth of the time at most. */
const REST_PER_WORK = 9;

export interface OverlayControllerOptions {
  nodeName: string;
  cloud: Pick<Cloud, "link" | "linkChanged">;
  cached: CachedObjects;
  reports: KubeletReports;
  own: OwnPodStates;
  pool: { peers: Peers; facts: PeerPodStates } | undefined;
  altered: PersistedValue<string[]>;
}

/** One pod that is served otherwise than the cloud has it. */
export type Overlaid = Pick<PodEndpointState, "namespace" | "name" | "addresses" | "ready"> & { node: string };

/** Joins this node's facts and its peers' into the present overlay, and hands each back to the cloud in its time. */
export class OverlayController {
  readonly transformer: OverlayTransformer;
  readonly announcer = new Announcer();
  readonly announced = this.announcer.announced;
  /** Nothing after a change, until it is next needed. */
  private current: Overlay | undefined;
  private publishingAll: ReadonlySet<string> = new Set();
  private readonly stirred = new Emitter();
  private hasReadServices = false;
  private isDue = true;
  private isUnpublished = true;
  /** When the link came up, on the monotonic clock and on the wall's. */
  private up: { at: number; date: number } | undefined;
  private isPresumed = false;
  private busyAt = 0;
  /** Facts that are wanted only if the cloud turns out to be away. */
  private provisional: PodEndpointState[] = [];

  constructor(private readonly options: OverlayControllerOptions) {
    const { cloud, own, pool } = options;
    this.transformer = new OverlayTransformer(this, options.altered);
    own.changed.add(() => {
      this.isUnpublished = true;
      this.outdate();
    });
    pool?.facts.changed.add(() => this.outdate());
    pool?.peers.onChange(() => pool.facts.update(this.up !== undefined));
    cloud.linkChanged.add(() => this.noteLink());
    this.noteLink();
  }

  get overlay(): Overlay {
    const { nodeName, own, pool } = this.options;
    this.current ??= new Overlay(
      nodeName,
      new Map([...(pool?.facts.byNode ?? []), [nodeName, own.all]]),
      this.publishingAll,
    );
    return this.current;
  }

  get overlaid(): Overlaid[] {
    const { overlay } = this;
    const { lacked } = this.options.cached.survey(overlay, this.up?.date ?? 0);
    return [...overlay.byNode].flatMap(([node, facts]) =>
      facts
        .filter((fact) => lacked.has(fact))
        .map(({ namespace, name, addresses, ready }) => ({ namespace, name, node, addresses, ready })),
    );
  }

  /** Before the first request is served. */
  async load(hasBooted: boolean): Promise<void> {
    const { own, pool, cached } = this.options;
    await Promise.all([own.load(), pool?.facts.load()]);
    if (hasBooted) this.provisional = await own.voidAll((await cached.pods())?.values() ?? []);
    this.outdate();
    if (this.overlay.facts.size > 0) await this.readServices();
  }

  noteCacheChange(type: ResourceType): void {
    if (isServices(type)) this.hasReadServices = false;
    if (bearsOnOverlay(type) && this.overlay.facts.size > 0) this.stir();
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      this.isDue = false;
      const startedAt = performance.now();
      await this.review();
      await sleep(Math.min(REVIEW_EVERY_MS, (performance.now() - startedAt) * REST_PER_WORK), signal);
      if (this.isDue) continue;
      const hasDeadlines = this.overlay.facts.size > 0 || this.transformer.remembersAny;
      const timer = hasDeadlines ? setTimeout(() => this.stir(), REVIEW_EVERY_MS) : undefined;
      await this.stirred.next(signal);
      clearTimeout(timer);
    }
  }

  private async review(): Promise<void> {
    const { cloud, own, pool, cached, reports } = this.options;
    if (cloud.link.state === "offline" && !this.isPresumed) {
      this.isPresumed = true;
      this.provisional = [];
      await this.readServices();
      await own.presume((await cached.pods())?.values() ?? []);
    }
    if (this.up) await own.withdraw(this.provisional.splice(0));
    await reports.heedSilence();
    pool?.facts.update(this.up !== undefined);
    if (this.overlay.facts.size > 0) await this.readServices();
    if (this.up && own.all.length > 0) await this.handOver();
    if (this.isUnpublished) pool?.peers.publish(own.all);
    this.isUnpublished = false;

    if (!this.up || this.overlay.facts.size > 0) this.busyAt = performance.now();
    if (performance.now() - this.busyAt >= MAX_HANDOVER_MS && this.transformer.remembersAny) this.transformer.forget();
  }

  private async handOver(): Promise<void> {
    const { own, cached } = this.options;
    const isAnyPending = own.all.some(({ until }) => until === undefined);
    const pods = isAnyPending ? await cached.pods() : undefined;
    if (!this.up) return;
    const survey = cached.survey(isAnyPending ? this.overlay : new Overlay(""));
    await own.handOver(pods, survey, this.up.at);
  }

  private async readServices(): Promise<void> {
    if (this.hasReadServices) return;
    this.hasReadServices = true;
    const keys = await this.options.cached.publishingAll();
    if (keys.size === this.publishingAll.size && [...keys].every((key) => this.publishingAll.has(key))) return;
    this.publishingAll = keys;
    this.outdate();
  }

  private noteLink(): void {
    const { state } = this.options.cloud.link;
    const isUp = state === "online" || state === "relayed";
    this.up = isUp ? (this.up ?? { at: performance.now(), date: Date.now() }) : undefined;
    if (isUp) this.isPresumed = false;
    this.stir();
  }

  private outdate(): void {
    this.current = undefined;
    this.announcer.note();
    this.stir();
  }

  private stir(): void {
    this.isDue = true;
    this.stirred.emit();
  }
}
