/** Answers a get, a list or a watch. */

import { createHash, randomInt } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { Readable } from "node:stream";
import { LRUCache } from "lru-cache";
import { exactJson } from "../../base/index.js";
import { FROM_SITE } from "../../cache/index.js";
import { failure, flagOf, JSON_TYPE, type ResourceRequest } from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import { bufferedResponse, isUpgrade, type ProxyResponse } from "../../proxy/index.js";
import { shareThread } from "../share-thread.js";
import { Format } from "./format.js";
import type { Read, SiteObjects } from "./site-objects.js";
import { type KubeObject, keyOfObject } from "./types.js";
import { type Change, changesOf } from "./watch.js";

/** A client starts its watch right after its list. The size counts objects. */
const LISTS = { max: 256, maxSize: 50_000, ttl: 60_000, ttlAutopurge: true };
const HEADERS = { "content-type": JSON_TYPE, "cache-control": "no-cache, private" };
const MAX_WATCH_SECONDS = 3_600;

export class Reads {
  /**
   * What each recent list had, as a hash for each object. A status can change while the cloud's resourceVersion stays,
   * so a list gets a version of the hub's own, and a watch can start only from one of these.
   */
  private readonly lists = new LRUCache<string, Map<string, string>>({
    ...LISTS,
    sizeCalculation: ({ size }) => size + 1,
  });

  constructor(private readonly objects: SiteObjects) {}

  async answer(read: Read, request: ResourceRequest, message: IncomingMessage): Promise<ProxyResponse> {
    const { verb, params } = request;
    const format = new Format(read.kind, request, message.headers.accept);
    if (verb === "get") {
      const { object, warnings } = await this.objects.get(read);
      return { warnings, ...bufferedResponse(FROM_SITE, 200, HEADERS, Buffer.from(`${format.object(object)}\n`)) };
    }
    if (params.get("continue") || params.get("resourceVersionMatch") === "Exact")
      refuse(410, "the site API has only the current state; list again");
    if (isUpgrade(message)) refuse(400, "the site API serves no watch over WebSocket");
    const seconds = params.get("timeoutSeconds") ?? "0";
    if (!/^\d+$/.test(seconds)) refuse(400, "timeoutSeconds must be a number");
    const listed = await this.objects.list(read);
    const watchMs = 1000 * Math.min(Number(seconds) || MAX_WATCH_SECONDS, MAX_WATCH_SECONDS);
    const chunks =
      verb === "list"
        ? this.list(format, listed.objects, read.caller.through === undefined)
        : this.watch(format, params, listed.objects, () => changesOf(this.objects, read, listed.bySource, watchMs));
    return {
      ...FROM_SITE,
      warnings: listed.warnings,
      kind: "stream",
      status: 200,
      headers: HEADERS,
      body: Readable.from(chunks, { objectMode: false }),
    };
  }

  private async *list(format: Format, objects: KubeObject[], mayBeWatched: boolean): AsyncGenerator<string> {
    const [version, hashes] = [newVersion(), new Map<string, string>()];
    yield format.listHead(version);
    for (const [index, object] of objects.entries()) {
      await shareThread();
      if (mayBeWatched) hashes.set(keyOfObject(object), hashOf(object));
      yield `${index > 0 ? "," : ""}${format.item(object)}`;
    }
    if (mayBeWatched) this.lists.set(version, hashes);
    yield "]}\n";
  }

  private async *watch(
    format: Format,
    params: URLSearchParams,
    objects: KubeObject[],
    later: () => AsyncIterable<Change>,
  ): AsyncGenerator<string> {
    let count = 0;
    const line = (type: string, object: string): string => `{"type":"${type}","object":${object}}\n`;
    const event = (change: Change): string =>
      line(
        change.type,
        change.type === "ERROR" ? JSON.stringify(change.status) : format.object(change.object, count++ === 0),
      );
    const version = params.get("resourceVersion") || "0";
    const wantsState = params.has("sendInitialEvents") ? flagOf(params, "sendInitialEvents") : version === "0";
    const known = wantsState ? new Map<string, string>() : this.lists.get(version);
    const keys = new Set(objects.map(keyOfObject));
    // A hash cannot be sent as a deleted object.
    if (version !== "0" && (!known || [...known.keys()].some((key) => !keys.has(key))))
      return yield event({
        type: "ERROR",
        status: failure(410, "the site API cannot resume from that resourceVersion; list again"),
      });
    for (const object of known ? objects : []) {
      await shareThread();
      const hash = known?.get(keyOfObject(object));
      if (!hash || hash !== hashOf(object)) yield event({ type: hash ? "MODIFIED" : "ADDED", object });
    }
    if (flagOf(params, "sendInitialEvents") && flagOf(params, "allowWatchBookmarks"))
      yield line("BOOKMARK", format.bookmark(newVersion()));
    for await (const change of later()) yield event(change);
  }
}

/** It has 18 digits, which no cloud and no site Lease reaches. */
function newVersion(): string {
  return `${randomInt(1e8, 1e9)}${randomInt(1e8, 1e9)}`;
}

function hashOf(object: KubeObject): string {
  return createHash("sha256").update(exactJson(object)).digest("base64").slice(0, 16);
}
