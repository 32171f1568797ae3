import { LRUCache } from "lru-cache";
import { NODE_IDENTITY, type Principal } from "../cache/index.js";
import {
  apiVersionOf,
  codecFor,
  groupResource,
  parseObject,
  type ResourceRequest,
  resourcePath,
} from "../kube/index.js";
import type { BufferedResponse, ProxyResponse } from "../proxy/index.js";
import { type DecodableWrite, localResponse, type OfflineWriteHandler } from "./handler.js";
import type { EventQueue, QueuedEvent } from "./journal/event-queue.js";
import type { NodeEvents } from "./node-events.js";

/** This holds about two thousand events. Offline, a repeat of an evicted event gets a 503. */
const RECENT_EVENT_BYTES = 1024 * 1024;
const MERGE_PATCH = /^application\/(strategic-)?merge-patch\+json/;

/**
 * Queues the node's events in the journal, and also repeats, which are the patches that raise an event's count. A pod's
 * events are not queued, because delivering them would need its token on disk.
 */
export class Events implements OfflineWriteHandler {
  /** Recent events by path. The cloud deletes an event after an hour, so a repeat is queued with the event itself. */
  private readonly recent = new LRUCache<string, QueuedEvent>({
    maxSize: RECENT_EVENT_BYTES,
    sizeCalculation: ({ body }) => body.length + 1,
  });

  constructor(
    private readonly queue: EventQueue,
    private readonly posted: Pick<NodeEvents, "noteAnswer">,
  ) {}

  matches({ verb, group, resource, namespace, name, subresource }: ResourceRequest, principal: Principal): boolean {
    const isEvent =
      resource === "events" && (group === "" || group === "events.k8s.io") && namespace !== "" && !subresource;
    return isEvent && principal.identity === NODE_IDENTITY && verb === (name ? "patch" : "create");
  }

  async record(write: DecodableWrite, { status }: Pick<BufferedResponse, "status">, answer: Buffer): Promise<void> {
    if (status >= 300) return;
    const { request } = write;
    if (request.group === "") this.posted.noteAnswer(answer);
    if (request.verb === "patch") await this.queue.removeRepeat(resourcePath(request, request.namespace, request.name));
    else this.remember(write);
  }

  answer(write: DecodableWrite, maybeSent: boolean): Promise<ProxyResponse | undefined> {
    return write.request.verb === "patch" ? this.enqueueRepeat(write) : this.enqueueEvent(write, maybeSent);
  }

  private async enqueueEvent(write: DecodableWrite, maybeSent: boolean): Promise<ProxyResponse | undefined> {
    const { entry, name } = this.remember(write);
    // An event that may have arrived is safe to send again only if it has a name.
    const answer = maybeSent && !name ? undefined : localResponse(write, 201, write.body);
    return answer && (await this.queue.enqueue(entry)) ? answer : undefined;
  }

  private async enqueueRepeat(write: DecodableWrite): Promise<ProxyResponse | undefined> {
    const { request, body, message } = write;
    const path = resourcePath(request, request.namespace, request.name);
    const [entry, contentType] = [this.recent.get(path), message.headers["content-type"] ?? ""];
    if (!entry || !MERGE_PATCH.test(contentType)) return undefined;
    const metadata = { name: request.name, namespace: request.namespace };
    const event = { ...parseObject(body), apiVersion: apiVersionOf(request), kind: "Event", metadata };
    const answer = localResponse(write, 200, Buffer.from(JSON.stringify(event)));
    const repeat = { path, contentType, patch: body.toString() };
    return answer && (await this.queue.enqueue({ ...entry, repeat })) ? answer : undefined;
  }

  private remember({ request, principal, encoding, body }: DecodableWrite): { entry: QueuedEvent; name: string } {
    const codec = codecFor(encoding);
    const sent = codec.readObject(body);
    const name = sent.kind === "object" ? sent.item.name : "";
    const account = { client: principal.client, resource: groupResource(request) };
    const entry = {
      path: resourcePath(request, request.namespace),
      contentType: codec.contentType,
      ...account,
      body,
    };
    if (name) this.recent.set(resourcePath(request, request.namespace, name), entry);
    return { entry, name };
  }
}
