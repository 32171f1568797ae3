import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Listing, Served } from "../../cache/index.js";
import { failure, type ListRead, queryPath, StatusError, selectsAll } from "../../kube/index.js";
import { hashKey } from "../../storage/index.js";
import type { ProxyResponse } from "../response.js";
import type { ReadContext } from "./read-context.js";

/** This is as long as the API server's own continue tokens last. */
const PAGING_MS = 5 * 60_000;
/** Lists in progress at one time, and the objects that they may hold together. */
const BOUNDS = { max: 64, maxSize: 500_000, ttl: PAGING_MS, ttlAutopurge: true };
const OWN_TOKEN = /^edgehub\.([0-9a-f-]{36})\.(\d{1,9})$/;

function keyFor({ principal, read }: ReadContext<ListRead>, token: string): string {
  return hashKey(principal.identity, queryPath(read.query), read.representations[0], token);
}

export function isOwnToken(token: string): boolean {
  return OWN_TOKEN.test(token);
}

/**
 * Tracks paginated lists. `outgoing` are those that the hub serves, and `incoming` those that it forwards from the
 * cloud.
 */
export class Pages {
  private readonly outgoing = new LRUCache<string, Served>(BOUNDS);
  private readonly incoming = new LRUCache<string, { listing: Listing; held: AbortController }>({
    ...BOUNDS,
    dispose: ({ held }) => held.abort(),
  });

  /** The first page, with a token for the rest of this same snapshot. */
  first(context: ReadContext<ListRead>, served: Served): ProxyResponse {
    const { limit } = context.read;
    const id = limit > 0 && served.items.length > limit ? randomUUID() : "";
    if (id) this.outgoing.set(keyFor(context, id), served, { size: served.items.length });
    return page(context.read, served, id, 0);
  }

  next(context: ReadContext<ListRead>): ProxyResponse {
    const [, id = "", offset] = OWN_TOKEN.exec(context.read.continueToken) ?? [];
    const served = this.outgoing.get(keyFor(context, id));
    if (served && !served.view.isDropped) return page(context.read, served, id, Number(offset));
    throw new StatusError(failure(410, "the continue token has expired; start the list again without it"));
  }

  /** Joins a page from the cloud to those before it. Nothing if one of them did not pass through this hub. */
  collect(context: ReadContext<ListRead>, latest: Listing, nextToken: string): Listing | undefined {
    const { continueToken } = context.read;
    let listing = latest;
    if (continueToken) {
      const earlier = this.incoming.get(keyFor(context, continueToken))?.listing;
      this.incoming.delete(keyFor(context, continueToken));
      if (earlier?.checkpoint !== latest.checkpoint) return undefined;
      const listEnvelope = {
        ...latest.listEnvelope,
        itemKind: latest.listEnvelope.itemKind ?? earlier.listEnvelope.itemKind,
      };
      listing = { ...latest, listEnvelope, items: earlier.items.concat(latest.items) };
    }
    if (nextToken) this.awaitRest(context, listing, nextToken);
    return listing;
  }

  /** Keeps the pages so far. If they exceed the client's memory budget, the list is forwarded but not cached. */
  private awaitRest(context: ReadContext<ListRead>, listing: Listing, nextToken: string): void {
    const [key, held] = [keyFor(context, nextToken), new AbortController()];
    this.incoming.set(key, { listing, held }, { size: listing.items.length + 1 });
    const meter = this.incoming.has(key) ? context.principal.memoryBudget?.meter(held.signal) : undefined;
    if (meter && !meter.tryTake(listing.items.reduce((sum, { raw }) => sum + raw.length, 0))) this.incoming.delete(key);
  }
}

function page({ limit, query }: ListRead, served: Served, id: string, offset: number): ProxyResponse {
  const { view, version, origin } = served;
  const end = limit > 0 ? offset + limit : served.items.length;
  const remaining = served.items.length - end;
  const position = {
    version,
    continueToken: remaining > 0 ? `edgehub.${id}.${end}` : undefined,
    remaining: remaining > 0 && selectsAll({ ...query, namespace: "" }) ? remaining : undefined,
  };
  const items = id ? served.items.slice(offset, end) : served.items;
  return {
    kind: "list",
    representation: view.record.representation,
    listEnvelope: view.record.listEnvelope,
    position,
    items,
    ...origin,
  };
}
