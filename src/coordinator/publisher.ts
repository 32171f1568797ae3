import { messageOf, type Log, Backoff, pause, Bell } from "../base/index.js";
import { nodeAsker, type Cache, type CloudSource, type ClusterGuard, type Feed, Refusal, type ViewSpec } from "../cache/index.js";
import { Backlog } from "./backlog.js";
import type { ClusterNames } from "./cluster-names.js";
import { CopyKeys, contradicts, Damage, type Head } from "./replica.js";
import type { CopyReader } from "./replica-reader.js";
import { CopyWriter, type Stamp, type Uploads } from "./replica-writer.js";
import type { Term } from "./election.js";
import { EtcdError } from "./etcd.js";
import { LATE_MS } from "./lag.js";
import type { Lineage } from "./restore-epoch.js";

export interface PublisherNeeds {
  cache: Cache;
  cloud: Pick<CloudSource, "glance">;
  guard: ClusterGuard;
  names: ClusterNames;
  lineage: Lineage;
  /** These two keep what an earlier term had transferred. */
  reader: CopyReader;
  uploads: Uploads;
  log: Log;
}

/** `late`: the cloud's events take too long to get into etcd. */
export type Publication = { is: "behind" } | { is: "late" } | { is: "current"; line: string } | { is: "refused" };

/** A refusal usually lasts until someone mends the RBAC, so asking again must cost the link little. */
const RETRY_MS = { first: 200, longest: 60_000 };
const ASKER = nodeAsker("edgehub");

/** Keeps one view's copy in etcd equal to the leader's own mirror, whose one upstream watch it shares. */
export class Publisher {
  state: Publication = { is: "behind" };
  private readonly keys: CopyKeys;
  /** A copy that must not be carried on. */
  private condemned = "";

  constructor(
    private readonly term: Term,
    private readonly name: string,
    private readonly spec: ViewSpec,
    private readonly needs: PublisherNeeds,
    private readonly onChange: () => void,
  ) {
    this.keys = new CopyKeys(term.roster.keys, name);
  }

  /** Rejects only when etcd fails, or the lead is lost. */
  async run(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
    while (!signal.aborted) {
      try {
        await this.publish(signal, () => backoff.reset());
        this.enter({ is: "behind" });
      } catch (error) {
        if (error instanceof EtcdError) throw error;
        this.needs.log.debug({ view: this.name, cause: messageOf(error) }, "a view cannot be mirrored for the pool");
        this.enter({ is: error instanceof Refusal && error.status < 429 ? "refused" : "behind" });
      }
      await pause(backoff.nextMs(), signal);
    }
  }

  private enter(state: Publication): void {
    if (JSON.stringify(state) === JSON.stringify(this.state)) return;
    this.state = state;
    this.onChange();
  }

  private async publish(signal: AbortSignal, onSound: () => void): Promise<void> {
    const { cache } = this.needs;
    const view = cache.catalog.find(this.spec);
    const objects = await view?.read();
    const witness = view && objects ? { view, objects } : await cache.refresh(this.spec, ASKER, false);
    if (signal.aborted) return;
    const feed = cache.follow(witness, ASKER);
    const release = feed.hold();
    try {
      const state = await feed.past(["starting", "catching-up", "waiting"], signal);
      if (state.is === "ended" && state.refusal) throw state.refusal;
      if (state.is !== "live" || signal.aborted) return;
      const writer = await this.open(feed, signal);
      onSound();
      await this.follow(feed, writer, signal);
    } finally {
      release();
    }
  }

  /** Carries on with the copy that is there if it is sound, and otherwise replaces it. */
  private async open({ mirror: { view, objects } }: Feed, signal: AbortSignal): Promise<CopyWriter> {
    const { cache, cloud, guard, names, lineage, reader, uploads, log } = this.needs;
    await uploads.resume(this.term, this.keys);
    const found = await reader.readCopy(this.term.etcd, this.keys, signal).catch((error) => {
      if (!(error instanceof Damage)) throw error;
      log.warn({ view: this.name, cause: error.message }, "writing the pool's copy again");
    });
    const before = found?.head ?? this.term.roster.value<Head>(this.keys.head);
    const { version } = await cloud.glance(this.spec.query, ASKER, signal);
    if (version > 0 && version < view.record.checkpoint) guard.doubt();
    await Promise.all([guard.verify(), cache.learnItemKind(view, ASKER, signal)]);
    const isOwnCluster =
      found && (names.matches(found.head) || (await names.sharesAnObject(this.spec, found.contents)));
    await names.learn(isOwnCluster ? found.head : names.own);
    signal.throwIfAborted();
    if (view.isDropped) throw new Error("the view was dropped");

    const own = {
      ...names.own,
      restored: lineage.markFor(this.name, before, version),
      form: view.record.form,
    };
    const fits =
      found &&
      found.head.line !== this.condemned &&
      isOwnCluster &&
      found.head.restored === own.restored &&
      found.head.form === own.form;
    if (fits) found.contents.share(objects.sorted());
    const target = { term: this.term, keys: this.keys, uploads };
    const writer = fits
      ? await CopyWriter.adopt(target, { ...found.head, ...own }, found.contents)
      : await CopyWriter.create(target, { ...own, ...stampOf(view.record) }, objects.sorted());
    await lineage.agree(this.name, own.restored);
    return writer;
  }

  /** Returns when the feed has ended, or the copy must be written again. */
  private async follow(feed: Feed, writer: CopyWriter, signal: AbortSignal): Promise<void> {
    const { view, objects } = feed.mirror;
    const { roster } = this.term;
    const bell = new Bell(feed.stateChanged, roster.changed, this.needs.names.changed);
    const goal = view.record.quietSince;
    let backlog = new Backlog(feed, writer.head.checkpoint, ASKER, bell);
    try {
      while (!signal.aborted && feed.state.is !== "ended") {
        const { head } = writer;
        if (!this.needs.names.matches(head)) return;
        const isContradicted = contradicts(head, view.record);
        if (isContradicted || writer.isOverwritten || roster.members.some((it) => it.damaged.includes(head.line))) {
          this.needs.log.warn({ view: this.name }, "writing the pool's copy again");
          this.condemned = head.line;
          this.enter({ is: "behind" });
          // Either of the two could be the wrong one.
          if (isContradicted) await this.needs.cache.refresh(this.spec, ASKER, true);
          return;
        }
        const hasCaughtUp = head.checkpoint >= goal || head.digest === view.record.digest;
        const { events, checkpoint, since } = backlog.take();
        const isCurrent = feed.state.is === "live" && hasCaughtUp;
        const isOverloaded = backlog.isBroken && this.state.is === "late" && view.record.checkpoint > head.checkpoint;
        if (isOverloaded || performance.now() - since > LATE_MS) this.enter({ is: "late" });
        else this.enter(isCurrent ? { is: "current", line: head.line } : { is: "behind" });

        const stamp = { ...stampOf(view.record), ...this.needs.names.own };
        if (checkpoint > head.checkpoint) await this.timed(since, writer.append(events, { ...stamp, checkpoint }));
        else if (backlog.isBroken && view.record.checkpoint > head.checkpoint) {
          await this.timed(since, writer.jump(objects.sorted(), stamp));
          backlog = new Backlog(feed, writer.head.checkpoint, ASKER, bell);
        } else if (stamp.cluster !== head.cluster) await writer.append([], { ...stamp, checkpoint: head.checkpoint });
        else await bell.next(signal, backlog.isBroken ? RETRY_MS.first : undefined);
      }
    } finally {
      backlog.close();
      bell.close();
    }
  }

  /** Stops vouching for the copy if `write`, whose oldest event arrived at `since`, takes too long. */
  private async timed(since: number, write: Promise<void>): Promise<void> {
    const timer = setTimeout(() => this.enter({ is: "late" }), Math.max(0, since + LATE_MS - performance.now()));
    await write.finally(() => clearTimeout(timer));
  }
}

function stampOf({ checkpoint, shell, confirmedAt }: Stamp): Stamp {
  return { checkpoint, shell, confirmedAt };
}
