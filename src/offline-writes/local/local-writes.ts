/** Accepts offline the writes for which this node is the only natural writer. docs/guide/offline.md lists them. */
import { isDeepStrictEqual } from "node:util";
import { type AuthApi, accountOf } from "../../auth/index.js";
import { sleepUntil } from "../../base/index.js";
import { isKubelet, NODE_IDENTITY, type Principal } from "../../cache/index.js";
import { LinkError } from "../../cloud/index.js";
import {
  acceptedRepresentations,
  asObject,
  type Encoding,
  encodingOf,
  type JsonObject,
  type ResourceRequest,
  WireError,
} from "../../kube/index.js";
import { type Middleware, onWrite, type ProxyResponse, type Write } from "../../proxy/index.js";
import { type Changes, type Edits, hasKey, type Place, placeKey } from "../journal/changes.js";
import type { Credentials } from "../journal/credentials.js";
import type { Delivery } from "../journal/delivery.js";
import { type Difference, differenceOf, mergePatchBetween, type Normalized, normalize } from "./difference.js";
import type { Copy, LocalObjects } from "./local-objects.js";
import { converted, jsonOf, KINDS, type Kind, prepareSchema } from "./objects.js";
import { type Format, formatOf, namedKeys, overwrittenBy, requestedObject } from "./patches.js";
import { refuse } from "./strategic-merge.js";
import { checkEdits, checkIdentity, conflict } from "./validation.js";

/** A request can fail just before the link is found to be down. While the link is up, the cloud decides every write. */
const LINK_VERDICT_MS = 1_000;
/** The API server's limit on a field manager, which it takes from the User-Agent by default. */
const MAX_MANAGER_LENGTH = 128;

export interface LocalWritesOptions {
  nodeName: string;
  rights: AuthApi["writeRights"];
  objects: LocalObjects;
  changes: Changes;
  credentials: Credentials;
  delivery: Delivery;
  /** Resolves to false while the journal cannot be read. */
  load(): Promise<boolean>;
}

export class LocalWrites {
  constructor(private readonly options: LocalWritesOptions) {}

  readonly middleware: Middleware = onWrite(
    (request, principal) => this.matches(request, principal),
    async (write, send) => {
      const { cloud, cache, request, signal } = write;
      if (!cache.isPersistent) return send();
      try {
        const answer = await this.options.delivery.sendInOrder(placeKey(request), overwrittenBy(write), send);
        return this.withPendingChanges(request, answer);
      } catch (error) {
        if (!(error instanceof LinkError)) throw error;
        if (cloud.link.state !== "offline") await sleepUntil(LINK_VERDICT_MS, [cloud.linkChanged], signal);
        return (cloud.link.state === "offline" && (await this.answer(write))) || Promise.reject(error);
      }
    },
  );

  private matches(request: ResourceRequest, principal: Principal): boolean {
    const { verb, group, version, resource, subresource, namespace, name } = request;
    const type = Object.hasOwn(KINDS, resource) && KINDS[resource as Place["resource"]].type;
    if (!type || type.group !== group || type.version !== version || (verb !== "patch" && verb !== "update"))
      return false;
    if (subresource && (subresource !== "status" || resource === "csinodes")) return false;
    // Kubelet keeps sending a pod's status until the cloud has it, and the endpoint overlay relies on that.
    if (resource === "pods") return namespace !== "" && name !== "" && !isKubelet(principal);
    return !namespace && name === this.options.nodeName;
  }

  /** A client may send the response back in an update, which must not undo the changes that still wait. */
  private withPendingChanges({ resource }: ResourceRequest, answer: ProxyResponse): ProxyResponse {
    if (answer.kind !== "object") return answer;
    const item = this.options.objects.withChanges(resource as Place["resource"], answer.item, answer.representation);
    return item === answer.item
      ? answer
      : { ...answer, item, buffered: answer.buffered && { ...answer.buffered, chunks: [] } };
  }

  /** Undefined if only the cloud can decide the write. */
  private async answer(write: Write): Promise<ProxyResponse | undefined> {
    const { rights, objects, changes, load } = this.options;
    const { request, principal, message } = write;
    if (!(await rights.wasAllowed(principal, request))) return undefined;
    const format = formatOf(write);
    const accepted = acceptedRepresentations(message.headers.accept, false, null).filter(
      (each): each is Encoding => each === encodingOf(each),
    );
    const [preferred] = accepted;
    if (!format || !preferred || !(await load())) return undefined;
    await prepareSchema();
    const place = { resource: request.resource as Place["resource"], namespace: request.namespace, name: request.name };
    return changes.lock.run(async () => {
      const copy = await objects.find(
        principal,
        place,
        format === "json" || format === "protobuf" ? format : preferred,
      );
      if (!copy || !(await this.apply(write, format, place, copy))) return undefined;
      const { apiVersion, kind } = KINDS[place.resource];
      const item = objects.seenBy(principal, place.resource, copy);
      return {
        kind: "object",
        source: "cache",
        asOf: copy.asOf,
        listEnvelope: { apiVersion, kind, itemKind: kind },
        ...(accepted.includes(copy.encoding)
          ? { representation: copy.encoding, item }
          : { representation: preferred, item: converted(KINDS[place.resource], item, copy.encoding) }),
      };
    });
  }

  /** Resolves to whether the write was accepted. Throws the API server's error for a bad one. */
  private async apply(write: Write, format: Format, place: Place, copy: Copy): Promise<boolean> {
    const { objects, changes, credentials } = this.options;
    const { request, principal, message, cache, body } = write;
    const kind = KINDS[place.resource];
    const current = jsonOf(kind, objects.seenBy(principal, place.resource, copy).raw, copy.encoding);
    const wanted = await requestedObject(kind, current, format, body);
    const [before, after] = [normalize(kind, current), normalizeSent(request, kind, wanted)];
    checkIdentity(request, kind, current, wanted, cache.singles.highWater(principal.identity, request));
    const difference = differenceOf(request, before, after);
    checkEdits(kind, before.object, after.object, difference.edits);
    const cloud = normalize(kind, jsonOf(kind, copy.item.raw, copy.encoding)).object;
    if (request.verb === "update" && this.undoesOthers(write, difference.edits, cloud)) conflict(request);
    // The overlay may have changed the pod's status since the client read it, and a conflict makes it read again.
    const isOverlaid = place.resource === "pods" && !isDeepStrictEqual(before.object.status, cloud.status);
    if (request.verb === "update" && difference.changesStatus && isOverlaid) conflict(request);
    if (!isLocal(write, difference)) return false;

    const edits = withRestated(write, difference.edits, after.object);
    const change = {
      ...place,
      uid: place.resource === "pods" ? copy.item.uid : undefined,
      verb: request.verb,
      subresource: request.subresource,
      identity: principal.identity,
      client: principal.client,
      userAgent: message.headers["user-agent"]?.slice(0, MAX_MANAGER_LENGTH),
      fieldManager: request.params.get("fieldManager")?.slice(0, MAX_MANAGER_LENGTH),
      account: accountOf(principal),
      edits,
      madeAt: Date.now(),
    };
    if (hasKey(edits) && !(await changes.add(change))) return false;
    credentials.note(principal);
    if (!difference.changesStatus) return true;
    return objects.setStatus({ uid: copy.item.uid, patch: mergePatchBetween(cloud.status, after.object.status) });
  }

  /**
   * A local write leaves the resourceVersion as it is. So an update that was read before another client's write shows
   * only by putting the cloud's value back.
   */
  private undoesOthers({ request, principal }: Write, edits: Edits, cloud: JsonObject): boolean {
    const isReverted = (part: keyof Edits, key: string): boolean =>
      part !== "drivers" && Object.hasOwn(edits[part], key) && edits[part][key] === valueIn(cloud, part, key);
    return this.options.changes
      .at(placeKey(request))
      .some((other) => other.identity !== principal.identity && hasKey(other.edits, isReverted));
  }
}

function normalizeSent({ verb }: ResourceRequest, kind: Kind, wanted: JsonObject): Normalized {
  try {
    return normalize(kind, wanted);
  } catch (error) {
    if (!(error instanceof WireError)) throw error;
    return refuse(verb === "patch" ? 422 : 400, error.message);
  }
}

function isLocal({ request, principal }: Write, { edits, changesStatus, changesMore }: Difference): boolean {
  // Only kubelet sends its status again once it is withdrawn.
  if (changesMore || (changesStatus && !isKubelet(principal))) return false;
  const isNodesOwn = principal.identity === NODE_IDENTITY && request.resource !== "pods";
  return isNodesOwn || !hasKey(edits, (part) => part !== "annotations");
}

/** Adds the keys that a patch names and does not change, because the cloud may have changed them in the outage. */
function withRestated(write: Write, edits: Edits, after: JsonObject): Edits {
  const named = namedKeys(write);
  const [labels, annotations] = (["labels", "annotations"] as const).map((part) => {
    const keys = named[part] === "all" ? [] : [...named[part]];
    return { ...Object.fromEntries(keys.map((key) => [key, valueIn(after, part, key)])), ...edits[part] };
  });
  return { ...edits, labels, annotations } as Edits;
}

function valueIn(object: JsonObject, part: "labels" | "annotations", key: string): unknown {
  const map = asObject(asObject(object.metadata)[part]);
  return Object.hasOwn(map, key) ? map[key] : null;
}
