/**
 * Delivers the changes in the journal, in order for each object, and before newer writes to it.
 *
 * A change that must wait, as for its author's token, holds up no other. Whatever overtakes it removes its own keys
 * from the waiting change, so the object ends as if all had arrived in order.
 */
import { waitAtMost } from "../../base/index.js";
import type { Cloud } from "../../cloud/index.js";
import { asObject, failure, parseObject, parseVersion, StatusError } from "../../kube/index.js";
import { cloudStatusOf, type ProxyResponse } from "../../proxy/index.js";
import { type Change, type Changes, hasKey, type KeyFilter, placeKey, type StoredChange } from "./changes.js";
import type { Credentials } from "./credentials.js";
import { type Failures, isOverdue, type WriteSummary } from "./failures.js";
import { isPodGone, sendChange } from "./send-change.js";
import { confirmed, isTemporary, isUp, type Reply } from "./sending.js";

/** A reconnecting node has much else to send. */
const OBJECTS_AT_ONCE = 4;
/** How long a live write waits for the delivery before it. It is under half of kubelet's timeout. */
const FLUSH_WAIT_MS = 4_000;
/** Authorization can lag on a ready server too, so a 403 is final only once it has lasted this long. */
const FORBIDDEN_MS = 5_000;

export interface DeliveryOptions {
  nodeName: string;
  cloud: Cloud;
  changes: Changes;
  credentials: Credentials;
  failures: Failures;
  /** Whether the Node may have to be made again first. */
  isRegistering(): boolean;
}

export function summaryOf({ resource, namespace, name, client, verb, madeAt }: Change): WriteSummary {
  return { resource, namespace: namespace || undefined, name, client, verb, since: new Date(madeAt).toISOString() };
}

export class Delivery {
  /** How many changes the cloud has accepted in this run. */
  count = 0;
  /** The deliveries in progress, by object. */
  private readonly running = new Map<string, Promise<void>>();
  /** How many live writes are on their way to each object. */
  private readonly liveWrites = new Map<string, number>();
  /** The last try of a change, where it did not end it. */
  private readonly setbacks = new WeakMap<
    Change["edits"],
    { needsToken?: true; forbiddenSince?: number | undefined }
  >();

  constructor(private readonly options: DeliveryOptions) {}

  waitingFor(change: Change): "link" | "kubelet" | "token" | "cloud" {
    if (!isUp(this.options.cloud)) return "link";
    if (this.awaitsNode(change)) return "kubelet";
    return this.setbacks.get(change.edits)?.needsToken ? "token" : "cloud";
  }

  /** Resolves to false if something needs another try soon. */
  async deliverAll(): Promise<boolean> {
    const { changes } = this.options;
    const places = [...new Set(changes.pending.map(placeKey))];
    const work = async (): Promise<void> => {
      for (let place = places.shift(); place; place = places.shift()) await this.flush(place);
    };
    await Promise.all(Array.from({ length: OBJECTS_AT_ONCE }, work));
    return changes.pending.every((change) => this.waitingFor(change) !== "cloud");
  }

  /** Sends a live write after the changes to its object. `overwritten` picks the keys that the write sets. */
  async sendInOrder(place: string, overwritten: KeyFilter, send: () => Promise<ProxyResponse>): Promise<ProxyResponse> {
    const { cloud, changes } = this.options;
    if (changes.pendingAt(place).length === 0 || cloud.link.state === "offline") return send();
    await waitAtMost(FLUSH_WAIT_MS, this.flush(place));
    if (this.running.has(place) && changes.pendingAt(place).some(({ edits }) => hasKey(edits, overwritten)))
      throw new StatusError(failure(503, "Edge Hub is still delivering an earlier write to this object; try again"));
    this.countLiveWrite(place, 1);
    try {
      const answer = await send();
      if (cloudStatusOf(answer) === 200) await changes.supersede(place, overwritten);
      return answer;
    } finally {
      this.countLiveWrite(place, -1);
    }
  }

  private awaitsNode({ resource }: Change): boolean {
    return resource !== "pods" && this.options.isRegistering();
  }

  private countLiveWrite(place: string, step: 1 | -1): void {
    const count = (this.liveWrites.get(place) ?? 0) + step;
    if (count > 0) this.liveWrites.set(place, count);
    else this.liveWrites.delete(place);
  }

  /** Tries each of the object's changes once. It never rejects. */
  private flush(place: string): Promise<void> {
    const running =
      this.running.get(place) ??
      this.deliverEach(place)
        .catch(() => {})
        .finally(() => this.running.delete(place));
    this.running.set(place, running);
    return running;
  }

  private async deliverEach(place: string): Promise<void> {
    const { changes } = this.options;
    for (const { sequence } of changes.pendingAt(place)) {
      const change = changes.pendingAt(place).find((each) => each.sequence === sequence);
      if (!change) continue;
      this.setbacks.set(change.edits, { forbiddenSince: this.setbacks.get(change.edits)?.forbiddenSince });
      if (this.liveWrites.has(place) || this.awaitsNode(change)) return;
      await this.deliver(change);
    }
  }

  private async deliver(change: StoredChange): Promise<void> {
    const { cloud, nodeName, changes, failures } = this.options;
    const reply = await this.sendAsAuthor(change);
    if (reply && reply.status < 300) {
      this.count++;
      return changes.markDelivered(change, parseVersion(asObject(parseObject(reply.body).metadata).resourceVersion));
    }
    if (!reply) this.setbacks.set(change.edits, { needsToken: true });
    // A deleted pod takes its token with it, and the node's right to read it.
    const mayBeGone = reply ? reply.status === 403 : !change.firstTriedAt;
    const isGone = mayBeGone && (await isPodGone(cloud, nodeName, change));
    if (isGone || (reply && this.isFinal(change, reply)) || isOverdue(change, cloud)) {
      const cause = isGone ? "the pod was deleted" : (reply ?? "its client sent no valid token in time");
      await failures.report(summaryOf(change), cause);
      return changes.remove(change);
    }
    if (!change.firstTriedAt) await changes.markTried(change);
  }

  /** Undefined if the author has no valid token. */
  private async sendAsAuthor(change: Change): Promise<Reply | undefined> {
    const { cloud, credentials } = this.options;
    // The author's last token may have expired in the outage, and then a new one is tried.
    for (let tries = 0; tries < 2; tries++) {
      const author = await credentials.authorOf(change);
      if (!author) break;
      const reply = await confirmed(author, (sender) => sendChange(cloud, change, sender));
      if (reply.status !== 401) return reply;
      credentials.forget(author);
    }
    return undefined;
  }

  private isFinal({ edits }: Change, { status }: Reply): boolean {
    const forbiddenSince = status === 403 ? (this.setbacks.get(edits)?.forbiddenSince ?? performance.now()) : undefined;
    this.setbacks.set(edits, { forbiddenSince });
    return forbiddenSince === undefined ? !isTemporary(status) : performance.now() - forbiddenSince >= FORBIDDEN_MS;
  }
}
