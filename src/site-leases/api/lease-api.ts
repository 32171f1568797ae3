/** Answers a request for site Leases as the API server would. */
import { setMaxListeners } from "node:events";
import { expired } from "../../cache/index.js";
import {
  failure,
  hasBadTimeout,
  keyOf,
  parseVersion,
  type ResourceRequest,
  type Status,
  StatusError,
} from "../../kube/index.js";
import { type Patches, refuse } from "../../offline-writes/index.js";
import { type ProxyResponse, type RequestContext, readWrite, type Write } from "../../proxy/index.js";
import type { Lease, LeaseStore } from "../contract.js";
import { MOVED } from "../open-watches.js";
import { keysOf, LEASES, targetOf } from "../scope.js";
import type { LeaseRights } from "../serving/rights.js";
import { methodNotAllowed, noSuchPath, notFound, versionTooLarge } from "./errors.js";
import { LEASE, type LeaseFormats } from "./formats.js";
import { deleteOptionsOf, writeOptionsOf } from "./options.js";
import { Presenter } from "./presenter.js";
import { LeaseRegistry } from "./registry.js";
import { type Selection, selectionOf, startOf, versionIn } from "./selection.js";
import { LeaseWatch } from "./watch.js";

type Context = RequestContext<ResourceRequest>;

const REVOKED = failure(403, "the right to watch this resource was taken away");
const NO_APPLY =
  "a site Lease has no field managers, so it takes no server-side apply; send an update, or a merge or JSON patch";

export interface LeaseApiOptions {
  store: LeaseStore;
  withheld(): readonly string[];
  formats: LeaseFormats;
  patches: Patches;
  rights: Pick<LeaseRights, "require" | "subscribe">;
}

export class LeaseApi {
  private readonly registry: LeaseRegistry;
  private readonly stopping = new AbortController();

  constructor(private readonly options: LeaseApiOptions) {
    this.registry = new LeaseRegistry(options.store, options.withheld);
    setMaxListeners(0, this.stopping.signal);
  }

  /** `moved` ends a watch with 410. */
  async answer(context: Context, moved?: AbortSignal): Promise<ProxyResponse> {
    const presenter = new Presenter(this.options.formats, context);
    try {
      return await this.dispatch(context, presenter, moved);
    } catch (error) {
      if (error instanceof StatusError && error.status.code !== 429) return presenter.status(error.status);
      throw error;
    }
  }

  endWatches(): void {
    this.stopping.abort();
  }

  private async dispatch(context: Context, presenter: Presenter, moved?: AbortSignal): Promise<ProxyResponse> {
    const { rights, store } = this.options;
    const { request, principal, signal } = context;
    const { verb, namespace, name, params } = request;
    checkRoute(request);
    const right = await rights.require(principal, verb, targetOf(keysOf(request)));
    presenter.checkAcceptable();
    if (verb === "get") {
      versionIn(params);
      const lease = await this.registry.find({ namespace, name }, signal);
      if (!lease) throw notFound(name);
      return presenter.object(200, lease);
    }
    if (verb === "list") {
      const selection = selectionOf(request);
      const { items, resourceVersion } = await this.list(selection, signal);
      return presenter.list(items.filter(selection.matches), resourceVersion);
    }
    if (verb === "watch") {
      const selection = selectionOf(request);
      const isResumed = startOf(params) === "changes";
      const listed = await this.list(isResumed ? { ...selection, resourceVersion: "" } : selection, signal);
      const watch = new LeaseWatch({ store, presenter, selection, params, listed });
      const answer = watch.start(signal);
      watch.endWhen(moved, MOVED);
      watch.endWhen(rights.subscribe(principal, right, signal), REVOKED);
      watch.endWhen(context.share?.revoked, REVOKED);
      watch.endWhen(this.stopping.signal);
      return answer;
    }
    const write = await readWrite(context);
    if (verb === "delete") return this.delete(write, presenter);
    if (verb === "deletecollection") return this.deleteCollection(write, presenter);
    return verb === "patch" ? this.patch(write, presenter) : this.createOrUpdate(write, presenter);
  }

  /** The store has only its latest state, which is new enough for any version but an exact or a future one. */
  private async list(selection: Selection, signal: AbortSignal): ReturnType<LeaseStore["list"]> {
    const { items, resourceVersion } = await this.options.store.list(selection.namespace, signal);
    const asked = selection.resourceVersion;
    if (BigInt(asked) > BigInt(resourceVersion)) throw versionTooLarge(asked, resourceVersion);
    if (selection.isExact && asked !== resourceVersion) throw new StatusError(expired(parseVersion(asked)));
    return { items: items.toSorted((a, b) => (keyOf(a.metadata) < keyOf(b.metadata) ? -1 : 1)), resourceVersion };
  }

  private async createOrUpdate(write: Write, presenter: Presenter): Promise<ProxyResponse> {
    const { formats, rights } = this.options;
    const { request, principal, signal } = write;
    const { isDryRun, warningsFor } = writeOptionsOf(request);
    const { lease, unknown } = await formats.readLease(write);
    const warnings = warningsFor(unknown, 400);
    const [sent, call] = [inPlace(lease, request), { signal, isDryRun }];
    const outcome = await (request.verb === "create"
      ? this.registry.create(sent, call)
      : this.registry.update(sent, call, () => rights.require(principal, "create", sent.metadata)));
    return presenter.object(outcome.kind === "created" ? 201 : 200, outcome.lease, warnings);
  }

  private async patch(write: Write, presenter: Presenter): Promise<ProxyResponse> {
    const { formats, patches } = this.options;
    const { request, signal, body } = write;
    const format = patches.formatOf(write) ?? refuse(415, NO_APPLY);
    const { isDryRun, warningsFor } = writeOptionsOf(request);
    let warnings: string[] = [];
    const { namespace, name } = request;
    const outcome = await this.registry.patch({ namespace, name }, { signal, isDryRun }, async ({ metadata, spec }) => {
      const patched = await patches.requestedObject(
        { type: LEASES, ...LEASE },
        { ...LEASE, metadata, spec },
        format,
        body,
      );
      const { lease, unknown } = formats.normalize(patched, 422);
      warnings = warningsFor(unknown, 422);
      return inPlace(lease, request);
    });
    return presenter.object(200, outcome.lease, warnings);
  }

  private async delete(write: Write, presenter: Presenter): Promise<ProxyResponse> {
    const { namespace, name } = write.request;
    const { isDryRun, preconditions } = await deleteOptionsOf(write, this.options.formats);
    const { kind, lease } = await this.registry.delete(
      { namespace, name },
      { signal: write.signal, isDryRun },
      preconditions,
    );
    return kind === "deleted" ? presenter.status(deleted(lease)) : presenter.object(200, lease);
  }

  private async deleteCollection(write: Write, presenter: Presenter): Promise<ProxyResponse> {
    const { request, signal } = write;
    const selection = selectionOf(request);
    const { isDryRun, preconditions } = await deleteOptionsOf(write, this.options.formats);
    const { items, resourceVersion } = await this.list(selection, signal);
    const selected = items.filter(selection.matches);
    for (const { metadata } of selected) {
      await this.registry.delete(metadata, { signal, isDryRun }, preconditions).catch((error) => {
        if (!(error instanceof StatusError && error.status.code === 404)) throw error;
      });
    }
    return presenter.list(selected, resourceVersion);
  }
}

/** Throws for a path or a method that the API server does not serve. */
function checkRoute({ verb, version, namespace, name, subresource, params }: ResourceRequest): void {
  if (hasBadTimeout(params)) refuse(400, "invalid timeout specified in the request URL");
  if (version !== LEASES.version || subresource || (name && !namespace)) throw noSuchPath();
  const isServed = name
    ? ["get", "watch", "update", "patch", "delete"]
    : ["list", "watch", ...(namespace ? ["create", "deletecollection"] : [])];
  if (!isServed.includes(verb)) throw methodNotAllowed();
}

/** Checks that the object is the one of the URL, and gives it that namespace. */
function inPlace(lease: Lease, { namespace, name }: ResourceRequest): Lease {
  const { metadata } = lease;
  if ((metadata.namespace || namespace) !== namespace)
    refuse(400, "the namespace of the provided object does not match the namespace sent on the request");
  if (name && metadata.name !== name) refuse(400, "the name of the object does not match the name on the URL");
  return { ...lease, metadata: { ...metadata, namespace } };
}

function deleted({ metadata: { name, uid } }: Lease): Status {
  const details = { name, group: LEASES.group, kind: LEASES.resource, uid: String(uid) };
  return {
    kind: "Status",
    apiVersion: "v1",
    metadata: {},
    status: "Success",
    message: "",
    reason: "",
    details,
    code: 0,
  };
}
