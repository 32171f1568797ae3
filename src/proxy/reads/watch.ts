import { type Feed, expired, type Cover, coversOf, snapshotOf, Refusal, type Witness, coverFor, fromDisk, fromMirror, fromRefresh } from "../../cache/index.js";
import { type Item, WireError, type WatchRead, failure } from "../../kube/index.js";
import { parseDuration } from "../../base/index.js";
import { type Answer, FROM_CLOUD, type Origin } from "../response.js";
import { chooseSource } from "./choose-source.js";
import { STALL_LIMIT_MS, stallLimitOn, withFallback } from "../stale-if-error.js";
import { forward } from "../forward.js";
import { fromPool, heldIn, type Reading, reachOf, recalledFrom, unknown } from "./read-context.js";
import { WatchStream } from "./watch-stream.js";

/** As on the API server, a watch with no timeout lasts this long, and up to as much again. */
const DEFAULT_WATCH_MS = 30 * 60_000;
/** Node's timers overflow at 24 days. */
const LONGEST_WATCH_MS = 7 * 24 * 3_600_000;

/** Where a watch begins. */
type Start = Cover & { version: number; origin: Origin; items?: readonly Item[] };

export async function answerWatch(reading: Reading<WatchRead>): Promise<Answer> {
  try {
    return await serve(reading, await findStart(reading));
  } catch (error) {
    // What was refused or unreadable was our list. The client's own request may fare otherwise, or be worded so.
    const isOurs = error instanceof WireError || (error instanceof Refusal && error.status < 429);
    if (isOurs && !reading.lens) return forward(reading.cloud, reading);
    throw error;
  }
}

async function findStart(reading: Reading<WatchRead>): Promise<Start> {
  const { cache, spec, read } = reading;
  if (read.start === "changes" && read.freshness.need === "notOlderThan")
    return resumeAt(reading, read.freshness.version);
  const choice = chooseSource(read, reachOf(reading), heldIn(cache, cache.catalog.find(spec)));
  if (choice === "recall") return (await fromDisk(reading)) ?? Promise.reject(unknown());
  const live = choice === "mirror" && (await fromMirror(reading));
  return (
    live ||
    withFallback(
      reading,
      (attempt) => fromRefresh(reading, attempt),
      () => fromDisk(reading),
    )
  );
}

async function resumeAt(reading: Reading<WatchRead>, version: number): Promise<Start> {
  const { cache, spec, owner, read } = reading;
  const recall = async (): Promise<Start | undefined> => {
    const covers = cache.keeps ? await coversOf(cache.catalog, owner.identity, read.query, read.forms) : [];
    const canResume = ({ view }: Cover): boolean =>
      cache.feedOf(view)?.mirror.remembers(version) ?? version >= view.record.quietSince;
    const resumable = covers.filter(canResume);
    const [first = covers[0]] = resumable;
    // A pool feeds the shared view alone, so it goes before a narrow one that some list left behind.
    const shared = resumable.find(({ view }) => view === cache.catalog.find(spec));
    const isAsGood = shared && first && (shared.view.record.checkpoint >= version || holdTheSame(shared, first));
    const cover = isAsGood ? shared : first;
    return cover && { ...cover, version, origin: recalledFrom(cover.view) };
  };
  if (!cache.origin(spec)) return (await recall()) ?? Promise.reject(unknown());
  const view = cache.catalog.find(spec);
  const objects = await view?.read();
  const startIn = (witness: Witness): Start => ({
    ...coverFor(reading, witness),
    version,
    origin: fromPool(cache, witness.view) ?? (cache.origin(spec) ? FROM_CLOUD : recalledFrom(witness.view)),
  });
  if (view && objects) return startIn({ view, objects });
  return withFallback<Start>(
    reading,
    async ({ onProgress }) => {
      try {
        return startIn(await cache.refresh(spec, owner, false, onProgress));
      } catch (error) {
        // The client asked for no list. Its own last list may have left a narrower view, from which it can go on.
        const start = error instanceof Refusal && error.status === 429 && (await recall());
        return start ? { ...start, origin: FROM_CLOUD } : Promise.reject(error);
      }
    },
    recall,
  );
}

function holdTheSame(a: Cover, b: Cover): boolean {
  const [ours, theirs] = [snapshotOf(a).items, snapshotOf(b).items];
  const isSame = ({ uid, version }: Item, at: number): boolean =>
    uid === theirs[at]?.uid && version === theirs[at].version;
  return ours.length === theirs.length && ours.every(isSame);
}

async function serve(reading: Reading<WatchRead>, start: Start): Promise<Answer> {
  const { cache, owner, read, signal, revoked } = reading;
  const { view, version } = start;
  await view.use(owner);
  if (read.bookmarks) await cache.learnItemKind(view, owner, AbortSignal.timeout(stallLimitOn(reading.cloud)));
  if (read.start === "streamed-list" && !view.record.shell.itemKind) throw unknown();
  signal.throwIfAborted();

  const stream = new WatchStream(start, version, read.bookmarks, reading.lens);
  const feed = cache.follow(start, owner);
  const isFromTheFuture = "version" in read.freshness && read.freshness.version > version;
  const isVoid = cache.isVoid(version, feed.mirror);
  if (isFromTheFuture || isVoid) stream.end(expired(version));
  if (read.start !== "changes") stream.sendState(start.items ?? [], read.start === "streamed-list");
  // Joining would rewind the mirror, which would then vouch for that version.
  if (!isVoid) stream.onClose(feed.watch(stream, version, owner));
  // A view that is behind the client would send it objects again that are older than its own.
  if (view.record.checkpoint >= version) stream.followLens();
  else void feed.past(["starting", "catching-up"], signal).then(() => stream.followLens());

  const timer = setTimeout(() => stream.timeOut(), lifetimeOf(reading));
  const revoke = (): void => stream.end(failure(403, "the right to watch this resource was taken away"));
  signal.addEventListener("abort", () => stream.close());
  revoked?.addEventListener("abort", revoke);
  if (revoked?.aborted) revoke();
  stream.onClose(() => {
    clearTimeout(timer);
    revoked?.removeEventListener("abort", revoke);
  });

  const refusal = start.origin.asOf === undefined ? await refusalOf(feed) : undefined;
  if (refusal) {
    stream.close();
    throw refusal;
  }
  const origin = feed.state.is === "waiting" || feed.state.is === "starting" ? recalledFrom(view) : start.origin;
  return { ...origin, is: "watch", stream };
}

/** Waits for the server's verdict on a new upstream watch, so that a refusal is a status and not an event. */
async function refusalOf(feed: Feed): Promise<Refusal | undefined> {
  const state =
    feed.state.is === "starting" ? await feed.past(["starting"], AbortSignal.timeout(STALL_LIMIT_MS)) : feed.state;
  return state.is === "ended" ? state.refusal : undefined;
}

function lifetimeOf({ read, request }: Reading<WatchRead>): number {
  const asked = read.timeoutSeconds * 1000 || parseDuration(request.params.get("timeout") ?? "") || 0;
  return asked > 0 ? Math.min(asked, LONGEST_WATCH_MS) : DEFAULT_WATCH_MS * (1 + Math.random());
}
