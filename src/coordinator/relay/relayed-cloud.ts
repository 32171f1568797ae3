import { Emitter, type Log, type Problems, sleep } from "../../base/index.js";
import type { Cloud, CloudRequest, CloudResponse, CredentialMode, Link, UpgradeRoute } from "../../cloud/index.js";
import type { Leader, Pool } from "../contract.js";

type RunnableCloud = Cloud & { run(signal: AbortSignal): Promise<void> };

export interface RelayedCloudOptions {
  ownLink: Cloud;
  pool: Pool;
  /** A new link to the cloud by way of `leader`. */
  linkThrough(leader: Leader): RunnableCloud;
  problems: Problems;
  log: Log;
}

/** A link that flaps every few seconds never gets this far, and each change of way restarts every watch. */
const STEADY_MS = 8_000;
/** Lets writes that went through the leader get their answers before that way is closed. */
const DRAIN_MS = 2_000;
const UNUSABLE = "relay-unusable";

/** The node's own link, or while that is down, the way through the pool's leader. */
export class RelayedCloud implements Cloud {
  readonly linkChanged = new Emitter<[Link]>();
  private announced: Link;
  private detour: { leader: Leader; cloud: Cloud } | undefined;
  private readonly stirred = new Emitter();
  private ownLinkUpAt = 0;

  constructor(private readonly options: RelayedCloudOptions) {
    this.announced = options.ownLink.link;
    options.ownLink.linkChanged.add(() => {
      this.ownLinkUpAt = performance.now();
      this.update();
    });
    options.pool.changed.add(() => this.stirred.emit());
  }

  /** The cause of an outage can change with no change of state, so it is read from the own link each time. */
  get link(): Link {
    const { announced, options } = this;
    const own = options.ownLink.link;
    return announced.state === "offline" && own.state === "offline" ? { ...own, since: announced.since } : announced;
  }

  /** The leader, while the way leads through it. */
  get carrier(): Leader | undefined {
    return this.link.state === "relayed" ? this.detour?.leader : undefined;
  }

  get roundTripMs(): number {
    return this.way.roundTripMs;
  }

  request(request: CloudRequest): Promise<CloudResponse> {
    return this.way.request(request);
  }

  upgradeRoute(credentialMode: CredentialMode): Promise<UpgradeRoute> {
    return this.way.upgradeRoute(credentialMode);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const leader = this.options.ownLink.link.state === "offline" ? this.relayingLeader() : undefined;
      await (leader ? this.goThrough(leader, signal) : this.stirred.next(signal));
    }
  }

  private get way(): Cloud {
    return this.link.state === "relayed" && this.detour ? this.detour.cloud : this.options.ownLink;
  }

  private relayingLeader(): Leader | undefined {
    const { role, leader } = this.options.pool;
    return role === "follower" && leader?.relayAddress ? leader : undefined;
  }

  private async goThrough(leader: Leader, signal: AbortSignal): Promise<void> {
    const cloud = this.options.linkThrough(leader);
    const life = new AbortController();
    this.detour = { leader, cloud };
    const unsubscribe = cloud.linkChanged.add(() => this.update());
    const running = cloud.run(life.signal);
    while (!signal.aborted && this.stillNeeds(leader, cloud)) {
      const timer =
        this.options.ownLink.link.state === "online"
          ? setTimeout(() => this.stirred.emit(), this.msToSteady())
          : undefined;
      await this.stirred.next(signal);
      clearTimeout(timer);
    }
    unsubscribe();
    this.detour = undefined;
    this.update();
    if (this.link.state === "online" && cloud.link.state === "online") await sleep(DRAIN_MS, signal);
    life.abort();
    await running;
  }

  /** A way that works is kept while there is no leader, so that the loss of the pool's etcd cuts no one off. */
  private stillNeeds(leader: Leader, detour: Cloud): boolean {
    const works = detour.link.state === "online";
    if (this.options.ownLink.link.state === "online")
      return works && this.link.state === "relayed" && this.msToSteady() > 0;
    const current = this.relayingLeader();
    return current ? current.node === leader.node && current.relayAddress === leader.relayAddress : works;
  }

  private msToSteady(): number {
    return this.ownLinkUpAt + STEADY_MS - performance.now();
  }

  private update(): void {
    const { ownLink, log } = this.options;
    const { detour, link: before } = this;
    const isRelayed =
      detour?.cloud.link.state === "online" && (ownLink.link.state !== "online" || before.state === "relayed");
    const next: Link = isRelayed
      ? { state: "relayed", since: new Date(), leader: detour.leader.node }
      : { ...ownLink.link, since: new Date() };
    this.reportDetour();
    if (next.state !== before.state) {
      this.announced = next;
      if (next.state === "relayed") log.info({ leader: next.leader }, "reaching the cloud through the pool's leader");
      else if (before.state === "relayed") log.info({ link: next.state }, "no longer relayed");
      this.linkChanged.emit(next);
    }
    this.stirred.emit();
  }

  private reportDetour(): void {
    const { detour } = this;
    if (detour?.cloud.link.state !== "offline") {
      this.options.problems.clear(UNUSABLE);
      return;
    }
    this.options.problems.report({
      code: UNUSABLE,
      message: `the cloud cannot be reached through the leader at ${detour.leader.relayAddress}: ${detour.cloud.link.detail}`,
      hint: "check the leader's status and --relay-address, and that this node has a client certificate",
    });
  }
}
