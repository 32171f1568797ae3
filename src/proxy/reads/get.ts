import { readObjectAnswer, type Asker, NODE_IDENTITY, shelfKey, type RecalledObject, recallObject, hashKey } from "../../cache/index.js";
import type { Shelf } from "../../storage/index.js";
import { statusForm, type GetRead, groupResource, type ResourceRequest, objectFailure } from "../../kube/index.js";
import { type Answer, FROM_CLOUD, type Origin, statusAnswer, type Wire } from "../response.js";
import { chooseSource } from "./choose-source.js";
import type { Documents } from "./response-cache.js";
import type { Attempt } from "../context.js";
import { CloudFault, withFallback } from "../stale-if-error.js";
import { consistentPath, forwardWhole, isRefusedAgain, passOn, plainBytes, unlessWireError } from "../forward.js";
import { fromPool, heldIn, type Reading, reachOf, recalledFrom, unknown } from "./read-context.js";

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

  /** With `path`, it asks for that in place of the client's. */
  private async forward(reading: Reading<GetRead>, attempt: Attempt, path?: string): Promise<Answer> {
    const { cloud, cache, read, owner, request } = reading;
    const highWater = cache.singles.highWater(owner.identity, request);
    const forwarding = forwardWhole(cloud, reading, path ? { ...attempt, path } : attempt);
    const wire = await (cache.keeps ? cache.whenVerified(forwarding) : forwarding);
    if (wire.status >= 500) throw new CloudFault(passOn(wire));
    const said = await plainBytes(wire)
      .then((body) => readObjectAnswer(wire.headers, body, read.forms[0]))
      .catch(unlessWireError);
    const isConsistent = read.freshness.need === "latest" || path !== undefined;
    if (!isConsistent && (wire.status === 200 || wire.status === 404)) {
      // A server whose own cache lags must not take the client back in time.
      const held = await recallObject(cache.catalog, owner, read);
      const version = said?.is === "object" ? said.item.version : 0;
      const isOlder = held?.is === "present" ? version < held.item.version : version > 0 && held !== undefined;
      if (isOlder) return this.forward(reading, attempt, consistentPath(reading));
    }
    if (wire.status !== 200 || said?.is !== "object") {
      // A 404 that does not name the object is about its resource. One from a server's own cache may lag.
      const isGone = wire.status === 404 && said?.is === "status" && said.name === read.name && !request.subresource;
      const provenUpTo = isConsistent ? highWater : 0;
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
    const { cloud, cache, read, asker, owner, request } = reading;
    const { status } = wire;
    await this.documents.refused(reading, wire);
    const key = refusedKey(reading);
    if (goneUpTo !== undefined) {
      await this.marks.delete(key);
      return cache.singles.noteAbsence(owner, request, { is: "gone", uid: "" }, goneUpTo);
    }
    if (status !== 403 && (status !== 404 || request.subresource)) return;
    const spec = { identity: asker.identity, query: read.query, asked: read.forms[0], single: status === 403 };
    // A name with no namespace gets a 404 from a namespaced resource too, which says nothing against its lists.
    const revokesViews = status === 403 ? !request.subresource : request.namespace !== "";
    const erase = async (): Promise<void> => {
      await this.marks.put(key, Buffer.alloc(0));
      if (revokesViews) await cache.revoke(spec, status);
    };
    if (await this.marks.has(key)) return;
    const name = status === 403 ? read.name : undefined;
    const holds = ({ identity }: Asker): boolean => cache.catalog.about(identity, request, name).length > 0;
    if (!holds(asker) && !holds(owner)) return erase();
    await cache.revocations.confirm({
      key: `get ${key} ${status}`,
      isCallers: asker.identity !== NODE_IDENTITY,
      isRefusedAgain: (signal) => isRefusedAgain(cloud, reading, status, { signal }),
      isNeeded: () => cache.isNeeded(spec),
      erase,
    });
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
