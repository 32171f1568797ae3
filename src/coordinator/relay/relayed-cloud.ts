import { Emitter, type Log, type Problems, sleep, sleepUntil } from "../../base/index.js";
import {
  type Cloud,
  type CloudRequest,
  type CloudResponse,
  type CredentialMode,
  type GatewayRoutes,
  isDrill,
  isLinkChange,
  type Link,
  type UpgradeRoute,
} from "../../cloud/index.js";
import type { Leader, Pool } from "../contract.js";

type RunnableCloud = Cloud & { run(signal: AbortSignal): Promise<void> };

export interface RelayedCloudOptions {
  ownLink: Cloud;
  pool: Pool;
  /** Makes a new link to the cloud through `leader`. */
  linkThrough(leader: Leader): RunnableCloud;
  problems: Problems;
  log: Log;
}

/** The own link must be up this long before it is used again, because each switch restarts every watch. */
const STABLE_MS = 8_000;
/** Writes that went through the leader get this long for their responses before the relay is closed. */
const DRAIN_MS = 2_000;
const UNUSABLE = "relay-unusable";

/** A `Cloud` that uses the node's own link, or the leader's relay while that link is down. */
export class RelayedCloud implements Cloud {
  readonly linkChanged = new Emitter<[Link]>();
  private emitted: Link;
  private relay: { leader: Leader; cloud: Cloud } | undefined;
  private readonly changed = new Emitter();
  private ownLinkUpAt = 0;

  constructor(private readonly options: RelayedCloudOptions) {
    this.emitted = options.ownLink.link;
    options.ownLink.linkChanged.add(() => {
      this.ownLinkUpAt = performance.now();
      this.update();
    });
    options.pool.changed.add(() => this.changed.emit());
  }

  /** The cause of an outage can change with no change of state, so it is read from the own link each time. */
  get link(): Link {
    const { emitted, options } = this;
    const own = options.ownLink.link;
    return emitted.state === "offline" && own.state === "offline" ? { ...own, since: emitted.since } : emitted;
  }

  /** The leader, while requests go through it. */
  get relayLeader(): Leader | undefined {
    return this.link.state === "relayed" ? this.relay?.leader : undefined;
  }

  get roundTripMs(): number {
    return this.activeLink.roundTripMs;
  }

  get gateway(): GatewayRoutes | undefined {
    return this.activeLink.gateway;
  }

  request(request: CloudRequest): Promise<CloudResponse> {
    return this.activeLink.request(request);
  }

  upgradeRoute(credentialMode: CredentialMode): Promise<UpgradeRoute> {
    return this.activeLink.upgradeRoute(credentialMode);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const leader = this.options.ownLink.link.state === "offline" ? this.relayingLeader() : undefined;
      await (leader ? this.relayThrough(leader, signal) : this.changed.next(signal));
    }
  }

  private get activeLink(): Cloud {
    return this.link.state === "relayed" && this.relay ? this.relay.cloud : this.options.ownLink;
  }

  private relayingLeader(): Leader | undefined {
    const { role, leader } = this.options.pool;
    return role === "follower" && leader?.relayAddress && !isDrill(this.options.ownLink.link) ? leader : undefined;
  }

  private async relayThrough(leader: Leader, signal: AbortSignal): Promise<void> {
    const cloud = this.options.linkThrough(leader);
    const stop = new AbortController();
    this.relay = { leader, cloud };
    const unsubscribe = cloud.linkChanged.add(() => this.update());
    const running = cloud.run(stop.signal);
    while (!signal.aborted && this.shouldKeep(leader, cloud)) {
      if (this.options.ownLink.link.state === "online") await sleepUntil(this.msUntilStable(), [this.changed], signal);
      else await this.changed.next(signal);
    }
    unsubscribe();
    this.relay = undefined;
    this.update();
    if (this.link.state === "online" && cloud.link.state === "online") await sleep(DRAIN_MS, signal);
    stop.abort();
    await running;
  }

  /** A working relay is kept while there is no leader, so that the loss of the pool's etcd cuts no one off. */
  private shouldKeep(leader: Leader, relay: Cloud): boolean {
    const works = relay.link.state === "online";
    if (this.options.ownLink.link.state === "online")
      return works && this.link.state === "relayed" && this.msUntilStable() > 0;
    const current = this.relayingLeader();
    return current ? current.node === leader.node && current.relayAddress === leader.relayAddress : works;
  }

  private msUntilStable(): number {
    return this.ownLinkUpAt + STABLE_MS - performance.now();
  }

  private update(): void {
    const { ownLink, log } = this.options;
    const { relay, link: before } = this;
    const isRelayed =
      relay?.cloud.link.state === "online" &&
      !isDrill(ownLink.link) &&
      (ownLink.link.state !== "online" || before.state === "relayed");
    const next: Link = isRelayed
      ? { state: "relayed", since: new Date(), leader: relay.leader.node }
      : { ...ownLink.link, since: new Date() };
    this.reportRelay();
    if (isLinkChange(this.emitted, next)) {
      this.emitted = next;
      if (next.state === "relayed") log.info({ leader: next.leader }, "reaching the cloud through the pool's leader");
      else if (before.state === "relayed") log.info({ link: next.state }, "no longer relayed");
      this.linkChanged.emit(next);
    }
    this.changed.emit();
  }

  private reportRelay(): void {
    const { relay } = this;
    if (relay?.cloud.link.state !== "offline") {
      this.options.problems.clear(UNUSABLE);
      return;
    }
    this.options.problems.report({
      code: UNUSABLE,
      message: `the cloud cannot be reached through the leader at ${relay.leader.relayAddress}: ${relay.cloud.link.detail}`,
      hint: "check the leader's status and --relay-address, and that this node has a client certificate",
    });
  }
}
