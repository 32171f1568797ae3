import { Backoff, Emitter, type Log, sleep } from "../base/index.js";
import { readAll } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { acceptHeader } from "../kube/index.js";
import { hashKey, type RecordTable, type Store } from "../storage/index.js";

/** An event as it was posted. On disk: one line of JSON with the rest, and then `body`. */
export interface OutboxEntry {
  path: string;
  contentType: string;
  client: string;
  resource: string;
  body: Buffer;
  /** The newest patch that counts it again. It makes earlier ones needless. */
  repeat?: { path: string; contentType: string; patch: string };
}

const RETRY_MS = { first: 500, max: 30_000 };
/** Rights can lag on a ready server too. Once it has answered 403 in this many rounds, its 403s are final. */
const MAX_REFUSALS = 5;
/** The API server's own limit is a minute, and a dead link is noticed sooner. */
const DELIVERY_LIMIT_MS = 60_000;
/** Events' keys sort as their numbers do, and before those of repeats. */
const KEY_DIGITS = 12;
const REPEAT = "repeat-";

/** Keeps the node's events on disk while the cloud is away, and delivers them in order with their own times. */
export class Outbox {
  /** Events that the cloud would not take. */
  refused = 0;
  private readonly added = new Emitter();
  /** Counted for the whole outbox, so that many refused events hold up the rest no longer than one. */
  private refusals = 0;
  private taking: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly cloud: Cloud,
    private readonly table: RecordTable,
    private readonly log: Log,
    /** While it cannot be read, the shelf looks empty though it may not be. */
    private readonly store: Pick<Store, "readable">,
  ) {}

  /** Whether it is on disk. What is acknowledged is never dropped, so one that does not fit is refused. */
  take(outboxEntry: OutboxEntry): Promise<boolean> {
    const taken = this.taking.then(() => this.shelve(outboxEntry));
    this.taking = taken.catch(() => {});
    return taken;
  }

  /** A newer repeat has reached the cloud by itself. */
  withdrawRepeat(path: string): Promise<void> {
    return this.table.delete(REPEAT + hashKey(path));
  }

  async size(): Promise<number> {
    return (await this.table.keys()).length;
  }

  async run(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    while (!signal.aborted) {
      const round = new AbortController();
      const endRound = (): void => round.abort();
      signal.addEventListener("abort", endRound);
      const [added, linkChanged] = [this.added.next(round.signal), this.cloud.linkChanged.next(round.signal)];
      const isDone = this.cloud.link.state === "offline" || (await this.deliverAll().catch(() => false));
      if (isDone) backoff.reset();
      await Promise.race([linkChanged, isDone ? added : sleep(backoff.nextMs(), round.signal)]);
      signal.removeEventListener("abort", endRound);
      endRound();
    }
  }

  private async shelve({ body, ...head }: OutboxEntry): Promise<boolean> {
    const entry = Buffer.concat([Buffer.from(`${JSON.stringify(head)}\n`), body]);
    if (!this.store.readable || !(await this.table.hasRoom(entry.length))) return false;
    const key = head.repeat ? REPEAT + hashKey(head.repeat.path) : await this.nextKey();
    const replaces = await this.table.has(key);
    // The key was chosen while the shelf could not be listed, and belongs to an earlier event.
    if (replaces && !head.repeat) return false;
    const saved = await this.table.put(key, entry);
    if (!saved && !replaces) await this.table.delete(key);
    this.added.emit();
    return saved;
  }

  private async nextKey(): Promise<string> {
    const last = (await this.table.keys()).reduce((highest, key) => Math.max(highest, Number(key) || 0), 0);
    return String(last + 1).padStart(KEY_DIGITS, "0");
  }

  /** Whether none is left. It stops at the first that must be tried again, so that no later event overtakes it. */
  private async deliverAll(): Promise<boolean> {
    if (!this.store.readable) return false;
    for (const key of (await this.table.keys()).sort()) {
      const entry = (await this.table.get(key))?.value;
      if (!entry && (await this.table.has(key))) return false;
      if (!entry) continue;
      const status = await this.deliverConfirmed(outboxEntryIn(entry));
      if (isTemporary(status) || (status === 403 && ++this.refusals < MAX_REFUSALS)) return false;
      if (isRefusal(status)) {
        this.refused++;
        this.log.warn({ status }, "the cloud refused an event from the outbox");
      }
      if ((await this.table.get(key))?.value.equals(entry)) await this.table.delete(key);
    }
    this.refusals = 0;
    return true;
  }

  /** A starting server refuses everything, so a refusal counts only if a ready one repeats it. Otherwise this throws. */
  private async deliverConfirmed(outboxEntry: OutboxEntry): Promise<number> {
    try {
      const status = await this.deliver(outboxEntry, false);
      return isRefusal(status) ? await this.deliver(outboxEntry, true) : status;
    } catch (error) {
      this.refusals = 0;
      throw error;
    }
  }

  private async deliver(outboxEntry: OutboxEntry, requireReady: boolean): Promise<number> {
    const { repeat } = outboxEntry;
    const post = (): Promise<number> => this.send("POST", outboxEntry, outboxEntry, outboxEntry.body, requireReady);
    if (!repeat) return post();
    const patch = (): Promise<number> =>
      this.send("PATCH", outboxEntry, repeat, Buffer.from(repeat.patch), requireReady);
    const patched = await patch();
    if (patched !== 404) return patched;
    const posted = await post();
    return posted < 300 || posted === 409 ? patch() : posted;
  }

  private async send(
    method: "POST" | "PATCH",
    { client, resource }: OutboxEntry,
    to: Pick<OutboxEntry, "path" | "contentType">,
    body: Buffer,
    requireReady: boolean,
  ): Promise<number> {
    const response = await this.cloud.request({
      credentialMode: "node",
      method,
      path: to.path,
      headers: { "content-type": to.contentType, accept: acceptHeader("protobuf", false) },
      body,
      requireReady,
      signal: AbortSignal.timeout(DELIVERY_LIMIT_MS),
      account: { client, resource, verb: method === "POST" ? "create" : "patch" },
    });
    await readAll(response.body);
    return response.status;
  }
}

function isTemporary(status: number): boolean {
  return status === 408 || status === 429 || status >= 500;
}

/** A 409 says that an earlier delivery arrived. */
function isRefusal(status: number): boolean {
  return status >= 300 && status !== 409 && !isTemporary(status);
}

function outboxEntryIn(entry: Buffer): OutboxEntry {
  const headEnd = entry.indexOf("\n");
  return { ...JSON.parse(entry.toString("utf8", 0, headEnd)), body: entry.subarray(headEnd + 1) };
}
