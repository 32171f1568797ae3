import { readObjectAnswer } from "../cache/answers.js";
import { NODE_IDENTITY } from "../cache/asker.js";
import { shelfKey } from "../cache/guest-keys.js";
import { type RecalledObject, recallObject } from "../cache/recall-object.js";
import type { Shelf } from "../cache/shelf.js";
import { hashKey } from "../cache/view-record.js";
import { statusForm } from "../kube/forms.js";
import type { GetRead } from "../kube/read.js";
import { groupResource, type ResourceRequest } from "../kube/request.js";
import { objectFailure } from "../kube/status.js";
import { type Answer, FROM_CLOUD, type Origin, statusAnswer, type Wire } from "./answer.js";
import { chooseSource } from "./choose-source.js";
import type { Documents } from "./documents.js";
import { type Attempt, CloudFault, withFallback } from "./fallback.js";
import { forwardWhole, passOn, plainBytes, unlessWireError } from "./forward.js";
import { fromPool, heldIn, type Reading, reachOf, recalledFrom, unknown } from "./reading.js";

export class Gets {
  constructor(
    private readonly documents: Documents,
    /** Facts that a list cannot tell: that a GET was refused, or that a resource has a `status` to GET. */
    private readonly marks: Shelf,
    /** Objects that change all the time and matter little. */
    private readonly isLazy: (request: ResourceRequest) => boolean,
  ) {}

  async answer(reading: Reading<GetRead>): Promise<Answer> {
    const { cache, read, asker } = reading;
    const reach = reachOf(reading);
    // A live mirror proves the right to watch, and only the node's right to get follows from that.
    const mirrorWillDo = reach === "pool" || (reach === "cloud" && read.freshness.need !== "latest");
    const mayMirror = mirrorWillDo && asker.identity === NODE_IDENTITY;
    const recalled = mayMirror ? await this.find(reading) : undefined;
    const choice = chooseSource(read, reach, heldIn(cache, recalled?.view));
    if (choice === "mirror" && recalled) {
      await recalled.view.use(reading.owner);
      return answerOf(reading, recalled, fromPool(cache, recalled.view) ?? { source: "cache" });
    }
    if (choice === "recall") return (await this.recall(reading)) ?? Promise.reject(unknown());
    return withFallback(
      reading,
      (attempt) => this.forward(reading, attempt),
      () => this.recall(reading),
    );
  }

  private async find(reading: Reading<GetRead>): Promise<RecalledObject | undefined> {
    const { cache, owner, read, request } = reading;
    if (await this.marks.has(refusedKey(reading))) return undefined;
    if (request.subresource && !(await this.marks.has(subresourceKey(reading)))) return undefined;
    const recalled = await recallObject(cache.catalog, owner, read);
    return recalled && answers(recalled, read) ? recalled : undefined;
  }

  private async recall(reading: Reading<GetRead>): Promise<Answer | undefined> {
    if (!reading.cache.keeps) return undefined;
    const recalled = await this.find(reading);
    if (!recalled) return this.documents.recall(reading);
    await recalled.view.use(reading.owner);
    return answerOf(reading, recalled, recalledFrom(recalled.view));
  }

  private async forward(reading: Reading<GetRead>, attempt: Attempt): Promise<Answer> {
    const { cloud, cache, read, owner, request } = reading;
    const highWater = cache.singles.highWater(owner.identity, request);
    const [wire] = await Promise.all([forwardWhole(cloud, reading, attempt), cache.keeps && cache.verified()]);
    if (wire.status >= 500) throw new CloudFault(passOn(wire));
    const said = await plainBytes(wire)
      .then((body) => readObjectAnswer(wire.headers, body, read.forms[0]))
      .catch(unlessWireError);
    if (wire.status !== 200 || said?.is !== "object") {
      // A 404 that does not name the object is about its resource. One from a server's own cache may lag.
      const isGone = wire.status === 404 && said?.is === "status" && said.name === read.name && !request.subresource;
      const provenUpTo = read.freshness.need === "latest" ? highWater : 0;
      if (cache.keeps) await this.noteRefusal(reading, wire, isGone ? provenUpTo : undefined);
      return passOn(wire);
    }
    const { form, shell, item } = said;
    if (cache.keeps) {
      await this.marks.delete(refusedKey(reading));
      if (request.subresource) await this.marks.put(subresourceKey(reading), Buffer.alloc(0));
      if (item.version === 0 || item.name !== read.name) await this.documents.keep(reading, wire);
      else await cache.singles.noteObject(owner, request, form, shell, item, this.isLazy(request));
    }
    return { is: "object", form, shell, item, wire, ...FROM_CLOUD };
  }

  private async noteRefusal(reading: Reading<GetRead>, wire: Wire, goneUpTo: number | undefined): Promise<void> {
    const { cache, read, asker, owner, request } = reading;
    await this.documents.forget(reading, wire);
    if (wire.status === 403) {
      await this.marks.put(refusedKey(reading), Buffer.alloc(0));
      const spec = { identity: asker.identity, query: read.query, asked: read.forms[0], single: true };
      if (!request.subresource) await cache.refused(spec, wire);
    } else if (goneUpTo !== undefined) {
      await this.marks.delete(refusedKey(reading));
      await cache.singles.noteAbsence(owner, request, { is: "gone", uid: "" }, goneUpTo);
    } else if (wire.status === 404 && !request.subresource) {
      await this.marks.put(refusedKey(reading), Buffer.alloc(0));
      // A name with no namespace gets this 404 from a namespaced resource too, which says nothing against its lists.
      const spec = { identity: asker.identity, query: read.query, asked: read.forms[0], single: false };
      if (request.namespace) await cache.refused(spec, wire);
    }
  }
}

/** Not if the client asks for a later version than we know, or on a path that the resource does not have. */
function answers({ view }: RecalledObject, { freshness, query }: GetRead): boolean {
  if ("version" in freshness && view.record.checkpoint < freshness.version) return false;
  const sample = view.peek()?.sample();
  return !sample || Boolean(sample.namespace) === Boolean(query.namespace);
}

/** Every GET needs one, and hashing it is a twentieth of a cached answer. */
const refusedKeys = new WeakMap<ResourceRequest, { identity: string; key: string }>();

function refusedKey({ asker, request }: Reading): string {
  const { identity } = asker;
  const known = refusedKeys.get(request);
  if (known?.identity === identity) return known.key;
  const { namespace, name, subresource } = request;
  const key = shelfKey(asker, hashKey("refused", identity, groupResource(request), namespace, name, subresource));
  refusedKeys.set(request, { identity, key });
  return key;
}

function subresourceKey({ asker, request }: Reading): string {
  return shelfKey(asker, hashKey("subresource", asker.identity, groupResource(request), request.subresource));
}

function answerOf({ read }: Reading<GetRead>, recalled: RecalledObject, origin: Origin): Answer {
  if (recalled.is === "gone")
    return statusAnswer(objectFailure(404, read.query, read.name), origin, statusForm(read.forms));
  const { form, shell } = recalled.view.record;
  return { is: "object", form, shell, item: recalled.item, ...origin };
}
