import { Backoff, Emitter, type Log, Mutex, sleep } from "../base/index.js";
import { readAll } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import { acceptHeader } from "../kube/index.js";
import { hashKey, type RecordTable, type Store } from "../storage/index.js";

/** An event as it was posted. On disk it is one line of JSON with the other fields, followed by `body`. */
export interface OutboxEntry {
  path: string;
  contentType: string;
  client: string;
  resource: string;
  body: Buffer;
  /** The newest patch of the event's count. It replaces earlier ones. */
  repeat?: { path: string; contentType: string; patch: string };
}

const RETRY_MS = { first: 500, max: 30_000 };
/** Authorization can lag on a ready server too. After this many rounds with a 403, a 403 is final. */
const MAX_REFUSALS = 5;
/** The API server's own limit is a minute, and a dead link is noticed sooner. */
const DELIVERY_TIMEOUT_MS = 60_000;
/** Keys are padded so that events sort by number, and before repeats. */
const KEY_DIGITS = 12;
const REPEAT = "repeat-";

/** Keeps the node's events on disk during an outage, and delivers them in order with their original timestamps. */
export class Outbox {
  /** How many events the cloud has refused. */
  refused = 0;
  private readonly added = new Emitter();
  /** The count is for the whole outbox, so that many refused events delay the rest no longer than one does. */
  private refusals = 0;
  private readonly saving = new Mutex();

  constructor(
    private readonly cloud: Cloud,
    private readonly table: RecordTable,
    private readonly log: Log,
    /** While the store is unreadable, the table looks empty though it may not be. */
    private readonly store: Pick<Store, "readable">,
  ) {}

  /**
   * Resolves to whether the event is on disk. An acknowledged event is never dropped, so a full outbox refuses new
   * ones.
   */
  enqueue(entry: OutboxEntry): Promise<boolean> {
    return this.saving.run(() => this.save(entry));
  }

  /** Removes a queued repeat, after a newer one has reached the cloud directly. */
  removeRepeat(path: string): Promise<void> {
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

  private async save({ body, ...head }: OutboxEntry): Promise<boolean> {
    const encoded = Buffer.concat([Buffer.from(`${JSON.stringify(head)}\n`), body]);
    if (!this.store.readable || !(await this.table.hasRoom(encoded.length))) return false;
    const key = head.repeat ? REPEAT + hashKey(head.repeat.path) : await this.nextKey();
    const replaces = await this.table.has(key);
    // The key was chosen while the table could not be listed, and belongs to an earlier event.
    if (replaces && !head.repeat) return false;
    const saved = await this.table.put(key, encoded);
    if (!saved && !replaces) await this.table.delete(key);
    this.added.emit();
    return saved;
  }

  private async nextKey(): Promise<string> {
    const last = (await this.table.keys()).reduce((highest, key) => Math.max(highest, Number(key) || 0), 0);
    return String(last + 1).padStart(KEY_DIGITS, "0");
  }

  /** Resolves to whether all were delivered. It stops at the first that needs a retry, so that events stay in order. */
  private async deliverAll(): Promise<boolean> {
    if (!this.store.readable) return false;
    for (const key of (await this.table.keys()).sort()) {
      const encoded = (await this.table.get(key))?.value;
      if (!encoded && (await this.table.has(key))) return false;
      if (!encoded) continue;
      const status = await this.deliverConfirmed(decodeEntry(encoded));
      if (isTemporary(status) || (status === 403 && ++this.refusals < MAX_REFUSALS)) return false;
      if (isRefusal(status)) {
        this.refused++;
        this.log.warn({ status }, "the cloud refused an event from the outbox");
      }
      if ((await this.table.get(key))?.value.equals(encoded)) await this.table.delete(key);
    }
    this.refusals = 0;
    return true;
  }

  /**
   * A starting server refuses everything, so a refusal counts only if a ready server repeats it. Throws if none is
   * ready.
   */
  private async deliverConfirmed(entry: OutboxEntry): Promise<number> {
    try {
      const status = await this.deliver(entry, false);
      return isRefusal(status) ? await this.deliver(entry, true) : status;
    } catch (error) {
      this.refusals = 0;
      throw error;
    }
  }

  private async deliver(entry: OutboxEntry, requireReady: boolean): Promise<number> {
    const { repeat } = entry;
    const post = (): Promise<number> => this.send("POST", entry, entry, entry.body, requireReady);
    if (!repeat) return post();
    const patch = (): Promise<number> => this.send("PATCH", entry, repeat, Buffer.from(repeat.patch), requireReady);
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
      signal: AbortSignal.timeout(DELIVERY_TIMEOUT_MS),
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

function decodeEntry(encoded: Buffer): OutboxEntry {
  const headEnd = encoded.indexOf("\n");
  return { ...JSON.parse(encoded.toString("utf8", 0, headEnd)), body: encoded.subarray(headEnd + 1) };
}
