import { Listeners } from "../../base/listeners.js";
import type { Log } from "../../base/log.js";
import { Backoff, pause } from "../../base/time.js";
import { readAll } from "../../cache/answers.js";
import { type Asker, NODE_IDENTITY } from "../../cache/asker.js";
import type { Shelf } from "../../cache/shelf.js";
import type { Cloud } from "../../cloud/contract.js";
import { codecFor } from "../../kube/codecs.js";
import { groupResource, type ResourceRequest, resourcePath } from "../../kube/request.js";
import type { Answer } from "../answer.js";
import { is, localAnswer, type StandIn, type Write } from "./write.js";

interface Head {
  path: string;
  contentType: string;
  client: string;
  resource: string;
}

const RETRY_MS = { first: 500, longest: 30_000 };
/** A 403 can be the server's graph of pods lagging just after it started. One that lasts this many rounds is final. */
const MOST_REFUSALS = 5;
const DELIVERY_LIMIT_MS = 30_000;
/** Keys sort as their numbers do. */
const KEY_DIGITS = 12;

/** Keeps the node's events on disk while the cloud is away, and delivers them in order with their own times. */
export class Outbox implements StandIn {
  /** Events that the cloud would not take. */
  refused = 0;
  private readonly added = new Listeners();
  private readonly refusals = new Map<string, number>();
  private taking: Promise<unknown> = Promise.resolve();
  private lastNumber: number | undefined;

  constructor(
    private readonly cloud: Cloud,
    private readonly shelf: Shelf,
    private readonly userAgent: string,
    private readonly log: Log,
  ) {}

  /** A caller's event would need its token on disk, so only the node's are kept. */
  matches(request: ResourceRequest, asker: Asker): boolean {
    const isEvent = is(request, "create", "", "events") || is(request, "create", "events.k8s.io", "events");
    return isEvent && asker.identity === NODE_IDENTITY && request.namespace !== "" && request.name === "";
  }

  async answer(write: Write, maybeSent: boolean): Promise<Answer | undefined> {
    const codec = codecFor(write.encoding);
    const sent = codec.readObject(write.body);
    // Its name makes a second delivery harmless.
    if (sent.is !== "object" || (maybeSent && !sent.item.name)) return undefined;
    const answer = localAnswer(write, 201, write.body);
    if (!answer) return undefined;
    const { request, asker } = write;
    const head: Head = {
      path: resourcePath(request, request.namespace),
      contentType: codec.contentType,
      client: asker.client,
      resource: groupResource(request),
    };
    const taken = this.taking.then(() =>
      this.take(Buffer.concat([Buffer.from(`${JSON.stringify(head)}\n`), write.body])),
    );
    this.taking = taken;
    return (await taken) ? answer : undefined;
  }

  async size(): Promise<number> {
    return (await this.shelf.keys()).length;
  }

  async run(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
    while (!signal.aborted) {
      const round = new AbortController();
      const woken = AbortSignal.any([signal, round.signal]);
      const [added, linkChanged] = [this.added.next(woken), this.cloud.linkChanged.next(woken)];
      const isEmpty = this.cloud.link.state === "offline" || (await this.deliverAll(signal).catch(() => false));
      if (isEmpty) backoff.reset();
      await Promise.race([linkChanged, isEmpty ? added : pause(backoff.nextMs(), woken)]);
      round.abort();
    }
  }

  /** What is acknowledged is never dropped, so an event that does not fit on disk is refused. */
  private async take(entry: Buffer): Promise<boolean> {
    if (!(await this.shelf.hasRoom(entry.length))) return false;
    do this.lastNumber = (this.lastNumber ?? Number((await this.shelf.keys()).sort().at(-1) ?? 0)) + 1;
    while (await this.shelf.has(keyOf(this.lastNumber)));
    const key = keyOf(this.lastNumber);
    const saved = await this.shelf.put(key, entry);
    if (saved) this.added.emit();
    else await this.shelf.delete(key);
    return saved;
  }

  /** Whether none is left. */
  private async deliverAll(signal: AbortSignal): Promise<boolean> {
    let isEmpty = true;
    for (const key of (await this.shelf.keys()).sort()) {
      const entry = await this.shelf.get(key);
      const status = entry ? await this.deliver(entry.value, signal) : 201;
      if (status === 429 || status >= 500) return false;
      const refusals = (this.refusals.get(key) ?? 0) + 1;
      if (status === 403 && refusals < MOST_REFUSALS) {
        this.refusals.set(key, refusals);
        isEmpty = false;
        continue;
      }
      if (status >= 300 && status !== 409) {
        this.refused++;
        this.log.warn({ status }, "the cloud refused an event from the outbox");
      }
      this.refusals.delete(key);
      await this.shelf.delete(key);
    }
    return isEmpty;
  }

  private async deliver(entry: Buffer, signal: AbortSignal): Promise<number> {
    const headEnd = entry.indexOf("\n");
    const { path, contentType, client, resource }: Head = JSON.parse(entry.toString("utf8", 0, headEnd));
    const response = await this.cloud.request({
      speaker: "node",
      method: "POST",
      path,
      headers: { "content-type": contentType, accept: contentType, "user-agent": this.userAgent },
      body: entry.subarray(headEnd + 1),
      signal: AbortSignal.any([signal, AbortSignal.timeout(DELIVERY_LIMIT_MS)]),
      account: { client, resource, verb: "create" },
    });
    await readAll(response.body);
    return response.status;
  }
}

function keyOf(number: number): string {
  return String(number).padStart(KEY_DIGITS, "0");
}
