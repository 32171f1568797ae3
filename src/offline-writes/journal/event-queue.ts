import { Emitter, type Log, Mutex } from "../../base/index.js";
import { nodePrincipal, type Principal } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import { hashKey } from "../../storage/index.js";
import { type Journal, numberedKey } from "./journal.js";
import { confirmed, isRefusal, isTemporary, isUp, MAX_REFUSALS, type Reply, runRounds, send } from "./sending.js";

/** An Event as it was posted. On disk it is one line of JSON with the other fields, followed by `body`. */
export interface QueuedEvent {
  path: string;
  contentType: string;
  client: string;
  resource: string;
  body: Buffer;
  /** The newest patch of the Event's count. It replaces earlier ones. */
  repeat?: { path: string; contentType: string; patch: string };
}

/** Numbered keys sort before these, so an Event is delivered before its repeat. */
const repeatKey = (path: string): string => `repeat-${hashKey(path)}`;
const [EVENT, REPORT, ACTION] = ["event-", "report-", "action-"];

/** Keeps the node's Events in the journal, and delivers them in order with their original timestamps. */
export class EventQueue {
  /** How many Events the cloud has refused. */
  refused = 0;
  readonly added = new Emitter();
  /** The cloud has taken an Event. Its answer has the Event's metadata. */
  readonly delivered = new Emitter<[QueuedEvent, answer: Buffer]>();
  /** The count is for the whole queue, so that many refused Events delay the rest no longer than one does. */
  private refusals = 0;
  private readonly saving = new Mutex();

  constructor(
    private readonly cloud: Cloud,
    private readonly journal: Journal,
    /** The table in which release 0.1.0 kept its Events. It is emptied first, and never added to. */
    private readonly outbox: Journal,
    private readonly log: Log,
  ) {}

  get size(): number {
    return this.queued().length;
  }

  async open(): Promise<boolean> {
    return (await this.journal.open()) && this.outbox.open();
  }

  /** Resolves to whether the Event is on disk. An acknowledged Event is never dropped, so a full queue takes no more. */
  enqueue(event: QueuedEvent): Promise<boolean> {
    return this.saving.run(async () => {
      if (!(await this.journal.open())) return false;
      const last = this.journal.keys(`${EVENT}0`).at(-1)?.slice(EVENT.length) ?? 0;
      const key = event.repeat ? EVENT + repeatKey(event.repeat.path) : numberedKey(EVENT, Number(last) + 1);
      return this.journal.commit(key, encode(event)).finally(() => this.added.emit());
    });
  }

  /** Queues one of the hub's own Events. A second one with the same `id` replaces it. False if there is no room. */
  report(id: string, event: QueuedEvent, share: "report" | "action" = "report"): Promise<boolean> {
    return this.journal.keep(`${share}-${id}`, encode(event)).finally(() => this.added.emit());
  }

  /** Removes a queued repeat, after a newer one has reached the cloud directly. */
  async removeRepeat(path: string): Promise<void> {
    await Promise.all([this.journal.delete(EVENT + repeatKey(path)), this.outbox.delete(repeatKey(path))]);
  }

  /** The Events that wait, in the order of their delivery. */
  async *waiting(): AsyncGenerator<QueuedEvent> {
    for (const [journal, key] of (await this.open()) ? this.queued() : []) {
      const encoded = await journal.get(key);
      if (encoded) yield decode(encoded);
    }
  }

  run(signal: AbortSignal): Promise<void> {
    const round = async (): Promise<boolean> => (await this.open()) && (!isUp(this.cloud) || this.deliverAll());
    return runRounds(this.cloud, [this.added], round, signal);
  }

  private queued(): [Journal, string][] {
    const { journal, outbox } = this;
    const under = (from: Journal, prefix: string): [Journal, string][] => from.keys(prefix).map((key) => [from, key]);
    return [...under(outbox, ""), ...[EVENT, REPORT, ACTION].flatMap((prefix) => under(journal, prefix))];
  }

  /** Resolves to whether all were delivered. It stops at the first that needs a retry, so that Events stay in order. */
  private async deliverAll(): Promise<boolean> {
    for (const [journal, key] of this.queued()) {
      const encoded = await journal.get(key);
      if (!encoded) continue;
      const event = decode(encoded);
      const { status, body } = await confirmed(nodePrincipal(event.client), (sender) =>
        this.deliver(event, sender),
      ).catch((error) => {
        this.refusals = 0;
        throw error;
      });
      if (isTemporary(status) || (status === 403 && ++this.refusals < MAX_REFUSALS)) return false;
      // A 409 says that an earlier delivery arrived.
      if (isRefusal(status) && status !== 409) {
        this.refused++;
        this.log.warn({ status }, "the cloud refused an Event from the journal");
      }
      if (status < 300) this.delivered.emit(event, body);
      await this.saving.run(async () => (await journal.get(key))?.equals(encoded) && journal.delete(key));
    }
    this.refusals = 0;
    return true;
  }

  private async deliver({ repeat, ...event }: QueuedEvent, sender: Principal): Promise<Reply> {
    const post = (): Promise<Reply> => send(this.cloud, sender, { ...event, method: "POST" });
    if (!repeat) return post();
    const patch = (): Promise<Reply> =>
      send(this.cloud, sender, { ...event, ...repeat, method: "PATCH", body: Buffer.from(repeat.patch) });
    const patched = await patch();
    if (patched.status !== 404) return patched;
    const posted = await post();
    return posted.status < 300 || posted.status === 409 ? patch() : posted;
  }
}

function encode({ body, ...head }: QueuedEvent): Buffer {
  return Buffer.concat([Buffer.from(`${JSON.stringify(head)}\n`), body]);
}

function decode(encoded: Buffer): QueuedEvent {
  const headEnd = encoded.indexOf("\n");
  return { ...JSON.parse(encoded.toString("utf8", 0, headEnd)), body: encoded.subarray(headEnd + 1) };
}
