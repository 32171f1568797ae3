/** Sends each request for Leases to the site or to the cloud. None reaches the cloud's copy of a named Lease. */
import type { IncomingMessage } from "node:http";
import { failure, parseRequest, StatusError, WireError } from "../../kube/index.js";
import { type Handler, type ProxyResponse, type RequestContext, readWrite, type Write } from "../../proxy/index.js";
import type { LeaseFormats } from "../api/formats.js";
import type { LeaseApi } from "../api/lease-api.js";
import type { CloudLeaseUsers } from "../cloud-lease-users.js";
import type { LeaseHomes } from "../contract.js";
import { endWhen, MOVED, type OpenWatches } from "../open-watches.js";
import { isNamed, namesAnyIn } from "../patterns.js";
import { isForLeases, keysOf, LEASES, scopeOf, targetOf } from "../scope.js";
import type { Bypasses } from "./bypasses.js";
import { MixedRequests } from "./mixed-requests.js";

/** The site's resourceVersions have at least 16 digits, which no cloud reaches. */
const SITE_VERSION = /^[1-9]\d{15,}$/;

export interface RouterOptions {
  homes: LeaseHomes;
  api: LeaseApi;
  formats: LeaseFormats;
  users: CloudLeaseUsers;
  watches: OpenWatches;
  bypasses: Pick<Bypasses, "usesHub">;
}

/** Whether the site answers the request. It includes a create that turns out to be the cloud's, which checks it itself. */
export function isForSite(patterns: readonly string[], { method = "", url = "" }: IncomingMessage): boolean {
  if (!url.includes(LEASES.group)) return false;
  const request = parseRequest(method, url);
  if (!isForLeases(request)) return false;
  if (request.verb === "create") return namesAnyIn(patterns, request.namespace);
  return scopeOf(patterns, keysOf(request)).home === "site";
}

export class Router {
  private readonly mixed = new MixedRequests();

  constructor(private readonly options: RouterOptions) {}

  homesChanged(): void {
    this.mixed.homesChanged();
  }

  async answer(given: RequestContext, next: Handler): Promise<ProxyResponse> {
    const { homes, api, users, watches, bypasses } = this.options;
    const { request, principal, signal } = given;
    if (request.kind !== "resource") {
      if (request.kind !== "malformed" || homes.withheld().length === 0) return next(given);
      throw new StatusError(failure(400, request.reason));
    }
    const context = { ...given, request };
    const { verb, namespace, name, params } = request;
    if (verb === "create" && namespace && !name) return this.create(await readWrite(context), next);

    const query = keysOf(request);
    const scope = scopeOf(homes.withheld(), query);
    const moved = verb === "watch" ? watches.add(query, scope, signal) : undefined;
    if (scope.home === "site") {
      bypasses.usesHub(principal);
      return api.answer(context, moved);
    }
    // The cloud would wait for such a version, or take it for one of its own.
    if (SITE_VERSION.test(params.get("resourceVersion") ?? "")) throw new StatusError(MOVED);
    users.note(request, principal);
    const send = (): Promise<ProxyResponse> =>
      scope.home === "both" ? this.mixed.answer(context, scope.patterns, next) : next(context);
    if (moved) return endWhen(moved, await send());
    return verb === "list" ? send() : homes.viaCloud(targetOf(query), send);
  }

  /** Only the body names the Lease. */
  private async create(write: Write, next: Handler): Promise<ProxyResponse> {
    const { homes, api, formats, bypasses } = this.options;
    const { namespace } = write.request;
    const read = await formats.readName(write).catch((error: unknown) => {
      if (error instanceof StatusError || error instanceof WireError) return undefined;
      throw error;
    });
    const target = { namespace, name: read?.name ?? "" };
    const patterns = homes.withheld();
    if (!namesAnyIn(patterns, namespace)) return homes.viaCloud(target, () => next(write));
    // The cloud might find a name in a body that the hub cannot read.
    if (read && !isNamed(patterns, target)) return homes.viaCloud(target, () => next({ ...write, body: read.body }));
    bypasses.usesHub(write.principal);
    return api.answer(write);
  }
}
