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
import { type DecodableWrite, localAnswer, type OfflineWriteHandler } from "./handler.js";
import type { Outbox, OutboxEntry } from "./outbox.js";

/** About two thousand events. A repeat of one that is no longer here gets a 503. */
const RECENT_EVENT_BYTES = 1024 * 1024;
const MERGE_PATCH = /^application\/(strategic-)?merge-patch\+json/;

/** Takes the node's events, and their repeats, into the outbox. A caller's would need its token on disk. */
export class Events implements OfflineWriteHandler {
  /** The cloud forgets an event after an hour, so a repeat can only be delivered along with the event itself. */
  private readonly recent = new LRUCache<string, OutboxEntry>({
    maxSize: RECENT_EVENT_BYTES,
    sizeCalculation: ({ body }) => body.length + 1,
  });

  constructor(private readonly outbox: Outbox) {}

  matches({ verb, group, resource, namespace, name, subresource }: ResourceRequest, principal: Principal): boolean {
    const isEvent =
      resource === "events" && (group === "" || group === "events.k8s.io") && namespace !== "" && !subresource;
    return isEvent && principal.identity === NODE_IDENTITY && verb === (name ? "patch" : "create");
  }

  async learn(write: DecodableWrite, { status }: Pick<BufferedResponse, "status">): Promise<void> {
    if (status >= 300) return;
    const { request } = write;
    if (request.verb === "patch")
      await this.outbox.withdrawRepeat(resourcePath(request, request.namespace, request.name));
    else this.remember(write);
  }

  answer(write: DecodableWrite, maybeSent: boolean): Promise<ProxyResponse | undefined> {
    return write.request.verb === "patch" ? this.takeRepeat(write) : this.takeEvent(write, maybeSent);
  }

  private async takeEvent(write: DecodableWrite, maybeSent: boolean): Promise<ProxyResponse | undefined> {
    const { outboxEntry, name } = this.remember(write);
    // Only its name makes a second delivery harmless.
    const answer = maybeSent && !name ? undefined : localAnswer(write, 201, write.body);
    return answer && (await this.outbox.take(outboxEntry)) ? answer : undefined;
  }

  private async takeRepeat(write: DecodableWrite): Promise<ProxyResponse | undefined> {
    const { request, body, message } = write;
    const path = resourcePath(request, request.namespace, request.name);
    const [outboxEntry, contentType] = [this.recent.get(path), message.headers["content-type"] ?? ""];
    if (!outboxEntry || !MERGE_PATCH.test(contentType)) return undefined;
    const metadata = { name: request.name, namespace: request.namespace };
    const event = { ...parseObject(body), apiVersion: apiVersionOf(request), kind: "Event", metadata };
    const answer = localAnswer(write, 200, Buffer.from(JSON.stringify(event)));
    const repeat = { path, contentType, patch: body.toString() };
    return answer && (await this.outbox.take({ ...outboxEntry, repeat })) ? answer : undefined;
  }

  private remember({ request, principal, encoding, body }: DecodableWrite): { outboxEntry: OutboxEntry; name: string } {
    const codec = codecFor(encoding);
    const sent = codec.readObject(body);
    const name = sent.kind === "object" ? sent.item.name : "";
    const account = { client: principal.client, resource: groupResource(request) };
    const outboxEntry = {
      path: resourcePath(request, request.namespace),
      contentType: codec.contentType,
      ...account,
      body,
    };
    if (name) this.recent.set(resourcePath(request, request.namespace, name), outboxEntry);
    return { outboxEntry, name };
  }
}
