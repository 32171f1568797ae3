/** The Events that this node has posted, for the site API. A node may not read Events from the cloud. */
import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import { JSON_TYPE, resourcePath } from "../kube/index.js";
import type { EventQueue } from "./journal/event-queue.js";

/** This holds some three hundred Events. The cloud also keeps one for an hour. */
const DELIVERED = { bytes: 256 * 1024, ms: 3_600_000 };
const EVENTS = { group: "", version: "v1", resource: "events" };

export interface PostedEvent {
  /** In JSON or protobuf. */
  body: Buffer;
  /** JSON merge patches, which bring the count and the metadata up to date. */
  patches: string[];
}

export class NodeEvents {
  private changes = 0;
  /** The bodies are text, because a small buffer would keep 8 KiB of Node's pool alive. */
  private readonly delivered = new LRUCache<number, { body: string; patches: string[] }>({
    maxSize: DELIVERED.bytes,
    sizeCalculation: ({ body, patches }) => body.length + patches.join().length + 1,
    ttl: DELIVERED.ms,
  });

  constructor(private readonly queue: EventQueue) {
    queue.added.add(() => this.changes++);
    queue.delivered.add(({ path, body, repeat }, answer) => {
      if (isCore(path)) this.noteAnswer(body, [...(repeat ? [repeat.patch] : []), answer.toString()]);
    });
  }

  /** It changes whenever `list` may give something else. */
  get revision(): string {
    this.delivered.purgeStale();
    return `${this.changes} ${this.delivered.size} ${this.queue.size}`;
  }

  noteAnswer(body: Buffer, patches: string[] = []): void {
    this.delivered.set(++this.changes, { body: body.toString("latin1"), patches });
  }

  /** Oldest first. A later one with the same name replaces an earlier one. */
  async *list(): AsyncGenerator<PostedEvent> {
    for (const { body, patches } of [...this.delivered.values()].reverse())
      yield { body: Buffer.from(body, "latin1"), patches };
    for await (const { path, body, repeat } of this.queue.waiting()) {
      // A client may leave the namespace to the path.
      const placed = JSON.stringify({ metadata: { namespace: path.split("/")[4] } });
      if (isCore(path)) yield { body, patches: [placed, ...(repeat ? [repeat.patch] : [])] };
    }
  }

  /** Sends one of the hub's own Events, now or when the link returns. Resolves to false if the journal is full. */
  async post(event: { metadata: { namespace: string } }): Promise<boolean> {
    const path = resourcePath(EVENTS, event.metadata.namespace);
    const body = Buffer.from(JSON.stringify(event));
    const queued = { path, contentType: JSON_TYPE, client: "edgehub", resource: EVENTS.resource, body };
    return (await this.queue.open()) && this.queue.report(randomUUID(), queued, "action");
  }
}

function isCore(path: string): boolean {
  return path.startsWith("/api/");
}
