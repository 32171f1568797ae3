import { messageOf } from "../base/errors.js";
import type { Log } from "../base/log.js";
import { Backoff, pause } from "../base/time.js";
import { nodeAsker } from "../cache/asker.js";
import type { Cache } from "../cache/cache.js";
import type { CloudSource } from "../cache/cloud-source.js";
import type { ClusterGuard } from "../cache/cluster-guard.js";
import type { Feed } from "../cache/feed.js";
import { Refusal } from "../cache/source.js";
import type { ViewSpec } from "../cache/view-record.js";
import { Backlog } from "./backlog.js";
import { Bell } from "./bell.js";
import { CopyKeys, contradicts, Damage, type Head, readCopy } from "./copy.js";
import { CopyWriter, type Stamp } from "./copy-writer.js";
import type { Term } from "./election.js";
import { EtcdError } from "./etcd.js";
import type { Lineage } from "./lineage.js";

export interface PublisherNeeds {
  cache: Cache;
  cloud: Pick<CloudSource, "glance">;
  guard: ClusterGuard;
  lineage: Lineage;
  log: Log;
}

export type Publication = { is: "behind" } | { is: "current"; line: string } | { is: "refused" };

/** A refusal usually lasts until someone mends the RBAC, so asking again must cost the link little. */
const RETRY_MS = { first: 200, longest: 60_000 };
const CLOUD_LIMIT_MS = 15_000;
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
    const { cache, cloud, guard, lineage, log } = this.needs;
    const found = await readCopy(this.term.etcd, this.keys).catch((error) => {
      if (!(error instanceof Damage)) throw error;
      log.warn({ view: this.name, cause: error.message }, "writing the pool's copy again");
    });
    const before = found?.head ?? this.term.roster.value<Head>(this.keys.head);
    const limit = AbortSignal.timeout(CLOUD_LIMIT_MS);
    const { version } = await cloud.glance(this.spec.query, ASKER, limit);
    if (version > 0 && version < view.record.checkpoint) guard.doubt();
    await Promise.all([guard.verify(), cache.learnItemKind(view, ASKER, limit)]);
    signal.throwIfAborted();
    if (view.isDropped) throw new Error("the view was dropped");

    const own = {
      cluster: guard.cluster,
      restored: lineage.markFor(this.name, before, version),
      form: view.record.form,
    };
    const fits =
      found &&
      found.head.line !== this.condemned &&
      found.head.cluster === own.cluster &&
      found.head.restored === own.restored &&
      found.head.form === own.form;
    if (fits) found.contents.share(objects.sorted());
    const writer = fits
      ? await CopyWriter.adopt(this.term, this.keys, found.head, found.contents)
      : await CopyWriter.create(this.term, this.keys, { ...own, ...stampOf(view.record) }, objects.sorted());
    await lineage.agree(this.name, own.restored);
    return writer;
  }

  /** Returns when the feed has ended, or the copy must be written again. */
  private async follow(feed: Feed, writer: CopyWriter, signal: AbortSignal): Promise<void> {
    const { view, objects } = feed.mirror;
    const { roster } = this.term;
    const bell = new Bell(feed.stateChanged, roster.changed);
    const goal = view.record.quietSince;
    let backlog = new Backlog(feed, writer.head.checkpoint, ASKER, bell);
    try {
      while (!signal.aborted && feed.state.is !== "ended") {
        const { head } = writer;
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
        this.enter(feed.state.is === "live" && hasCaughtUp ? { is: "current", line: head.line } : { is: "behind" });

        const { events, checkpoint } = backlog.take();
        if (checkpoint > head.checkpoint) await writer.append(events, { ...stampOf(view.record), checkpoint });
        else if (backlog.isBroken && view.record.checkpoint > head.checkpoint) {
          await writer.jump(objects.sorted(), stampOf(view.record));
          backlog = new Backlog(feed, writer.head.checkpoint, ASKER, bell);
        } else await bell.next(signal, backlog.isBroken ? RETRY_MS.first : undefined);
      }
    } finally {
      backlog.close();
      bell.close();
    }
  }
}

function stampOf({ checkpoint, shell, confirmedAt }: Stamp): Stamp {
  return { checkpoint, shell, confirmedAt };
}
