import { Backoff, type Log, messageOf, Notifier, sleep } from "../base/index.js";
import {
  type Cache,
  type CloudSource,
  type ClusterGuard,
  nodePrincipal,
  type Reflector,
  UpstreamStatusError,
  type ViewSpec,
} from "../cache/index.js";
import { Backlog } from "./backlog.js";
import type { ClusterNames } from "./cluster-names.js";
import type { Term } from "./election.js";
import { EtcdError } from "./etcd.js";
import { LATE_MS } from "./lag.js";
import { contradicts, Damage, ReplicaKeys } from "./replica.js";
import type { ReplicaReader } from "./replica-reader.js";
import { ReplicaWriter, type Stamp, type Uploads } from "./replica-writer.js";
import type { RestoreEpoch } from "./restore-epoch.js";

export interface PublisherOptions {
  cache: Cache;
  cloud: Pick<CloudSource, "glance">;
  guard: ClusterGuard;
  names: ClusterNames;
  epoch: RestoreEpoch;
  /** These two keep what an earlier term had transferred. */
  reader: ReplicaReader;
  uploads: Uploads;
  log: Log;
}

/** `late`: the cloud's events take too long to get into etcd. */
export type Publication =
  { kind: "behind" } | { kind: "late" } | { kind: "current"; line: string } | { kind: "refused" };

/** A refusal usually lasts until someone mends the RBAC, so asking again must cost the link little. */
const RETRY_MS = { first: 200, max: 60_000 };
const PRINCIPAL = nodePrincipal("edgehub");

/** Keeps one view's copy in etcd equal to the leader's own mirror, whose one upstream watch it shares. */
export class Publisher {
  state: Publication = { kind: "behind" };
  private readonly keys: ReplicaKeys;
  /** A copy that must not be carried on. */
  private condemned = "";

  constructor(
    private readonly term: Term,
    private readonly name: string,
    private readonly spec: ViewSpec,
    private readonly options: PublisherOptions,
    private readonly onChange: () => void,
  ) {
    this.keys = new ReplicaKeys(term.roster.keys, name);
  }

  /** Rejects only when etcd fails, or the lead is lost. */
  async run(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    while (!signal.aborted) {
      try {
        await this.publish(signal, () => backoff.reset());
        this.enter({ kind: "behind" });
      } catch (error) {
        if (error instanceof EtcdError) throw error;
        this.options.log.debug({ view: this.name, cause: messageOf(error) }, "a view cannot be mirrored for the pool");
        this.enter({ kind: error instanceof UpstreamStatusError && error.status < 429 ? "refused" : "behind" });
      }
      await sleep(backoff.nextMs(), signal);
    }
  }

  private enter(state: Publication): void {
    if (JSON.stringify(state) === JSON.stringify(this.state)) return;
    this.state = state;
    this.onChange();
  }

  private async publish(signal: AbortSignal, onSound: () => void): Promise<void> {
    const { cache } = this.options;
    const view = cache.catalog.find(this.spec);
    const objects = await view?.read();
    const loaded = view && objects ? { view, objects } : await cache.refresh(this.spec, PRINCIPAL, false);
    if (signal.aborted) return;
    const reflector = cache.watch(loaded, PRINCIPAL);
    const release = reflector.hold();
    try {
      const state = await reflector.past(["starting", "catching-up", "waiting"], signal);
      if (state.kind === "ended" && state.refusal) throw state.refusal;
      if (state.kind !== "live" || signal.aborted) return;
      const writer = await this.open(reflector, signal);
      onSound();
      await this.follow(reflector, writer, signal);
    } finally {
      release();
    }
  }

  /** Carries on with the copy that is there if it is sound, and otherwise replaces it. */
  private async open({ mirror: { view, objects } }: Reflector, signal: AbortSignal): Promise<ReplicaWriter> {
    const { cache, cloud, guard, names, epoch, reader, uploads, log } = this.options;
    await uploads.resume(this.term, this.keys);
    const found = await reader.readReplica(this.term.etcd, this.keys, signal).catch((error) => {
      if (!(error instanceof Damage)) throw error;
      log.warn({ view: this.name, cause: error.message }, "writing the pool's copy again");
    });
    const before = found?.head ?? this.term.roster.head(this.name);
    const { version } = await cloud.glance(this.spec.query, PRINCIPAL, signal);
    if (version > 0 && version < view.record.checkpoint) guard.doubt();
    await Promise.all([guard.verify(), cache.learnItemKind(view, PRINCIPAL, signal)]);
    const isOwnCluster =
      found && (names.matches(found.head) || (await names.sharesAnObject(this.spec, found.contents)));
    await names.learn(isOwnCluster ? found.head : names.own);
    signal.throwIfAborted();
    if (view.isDropped) throw new Error("the view was dropped");

    const own = {
      ...names.own,
      restored: epoch.markFor(this.name, before, version),
      representation: view.record.representation,
    };
    const fits =
      found &&
      found.head.line !== this.condemned &&
      isOwnCluster &&
      found.head.restored === own.restored &&
      found.head.representation === own.representation;
    if (fits) found.contents.share(objects.sorted());
    const target = { term: this.term, keys: this.keys, uploads };
    const writer = fits
      ? await ReplicaWriter.adopt(target, { ...found.head, ...own }, found.contents)
      : await ReplicaWriter.create(target, { ...own, ...stampOf(view.record) }, objects.sorted());
    await epoch.agree(this.name, own.restored);
    return writer;
  }

  /** Returns when the feed has ended, or the copy must be written again. */
  private async follow(reflector: Reflector, writer: ReplicaWriter, signal: AbortSignal): Promise<void> {
    const { view, objects } = reflector.mirror;
    const { roster } = this.term;
    const notifier = new Notifier(reflector.stateChanged, roster.changed, this.options.names.changed);
    const goal = view.record.unchangedSinceVersion;
    let backlog = new Backlog(reflector, writer.head.checkpoint, PRINCIPAL, notifier);
    try {
      while (!signal.aborted && reflector.state.kind !== "ended") {
        const { head } = writer;
        if (!this.options.names.matches(head)) return;
        const isContradicted = contradicts(head, view.record);
        if (isContradicted || writer.isOverwritten || roster.members.some((it) => it.damaged.includes(head.line))) {
          this.options.log.warn({ view: this.name }, "writing the pool's copy again");
          this.condemned = head.line;
          this.enter({ kind: "behind" });
          // Either of the two could be the wrong one.
          if (isContradicted) await this.options.cache.refresh(this.spec, PRINCIPAL, true);
          return;
        }
        const hasCaughtUp = head.checkpoint >= goal || head.digest === view.record.digest;
        const { events, checkpoint, since } = backlog.take();
        const isCurrent = reflector.state.kind === "live" && hasCaughtUp;
        const isOverloaded = backlog.isBroken && this.state.kind === "late" && view.record.checkpoint > head.checkpoint;
        if (isOverloaded || performance.now() - since > LATE_MS) this.enter({ kind: "late" });
        else this.enter(isCurrent ? { kind: "current", line: head.line } : { kind: "behind" });

        const stamp = { ...stampOf(view.record), ...this.options.names.own };
        if (checkpoint > head.checkpoint) await this.timed(since, writer.append(events, { ...stamp, checkpoint }));
        else if (backlog.isBroken && view.record.checkpoint > head.checkpoint) {
          await this.timed(since, writer.jump(objects.sorted(), stamp));
          backlog = new Backlog(reflector, writer.head.checkpoint, PRINCIPAL, notifier);
        } else if (stamp.cluster !== head.cluster) await writer.append([], { ...stamp, checkpoint: head.checkpoint });
        else await notifier.next(signal, backlog.isBroken ? RETRY_MS.first : undefined);
      }
    } finally {
      backlog.close();
      notifier.close();
    }
  }

  /** Stops vouching for the copy if `write`, whose oldest event arrived at `since`, takes too long. */
  private async timed(since: number, write: Promise<void>): Promise<void> {
    const timer = setTimeout(() => this.enter({ kind: "late" }), Math.max(0, since + LATE_MS - performance.now()));
    await write.finally(() => clearTimeout(timer));
  }
}

function stampOf({ checkpoint, listEnvelope, confirmedAt }: Stamp): Stamp {
  return { checkpoint, listEnvelope, confirmedAt };
}
