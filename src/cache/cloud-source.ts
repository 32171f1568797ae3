import { Listeners } from "../base/listeners.js";
import type { Cloud, CloudResponse } from "../cloud/contract.js";
import { type ObjectAnswer, type WatchEvent, WireError } from "../kube/codec.js";
import { codecFor } from "../kube/codecs.js";
import { acceptHeader, encodingOf, encodingOfContentType, type Form, JSON_TYPE } from "../kube/forms.js";
import { asObject, asString, parseObject } from "../kube/json-text.js";
import { nameIn, type Query, queryPath } from "../kube/query.js";
import { discoveryPath, groupResource, resourcePath } from "../kube/request.js";
import { isVersioned, plainBody, readAll, readListing, readObjectAnswer, refusalOf } from "./answers.js";
import { type Asker, NODE_IDENTITY } from "./asker.js";
import type { Objects } from "./objects.js";
import type { Listing, Source } from "./source.js";
import type { ViewSpec, ViewState } from "./view-record.js";

/**
 * How long one upstream watch lasts, before up to as much again of jitter. The server checks rights only when a
 * watch starts, so callers' watches are short: a right that is taken away stops working within a minute.
 */
const WATCH_SECONDS = { node: 900, caller: 25 };

/** Lists and watches the API server. */
export class CloudSource implements Source {
  readonly changed = new Listeners();

  constructor(
    private readonly cloud: Cloud,
    private readonly userAgent: string,
  ) {
    cloud.linkChanged.add(() => this.changed.emit());
  }

  origin(): "cloud" | undefined {
    return this.cloud.link.state === "offline" ? undefined : "cloud";
  }

  /** Always a plain list: it works on every server, and unlike a streamed one it travels compressed. */
  async list(
    { query, asked }: ViewSpec,
    asker: Asker,
    onProgress: () => void,
    signal: AbortSignal,
    held?: Objects,
  ): Promise<Listing> {
    const response = await this.get(
      query,
      "list",
      queryPath(query, formParams(asked)),
      acceptHeader(asked, true),
      asker,
      signal,
    );
    const meter = asker.allowance?.meter(signal);
    const moved = (bytes: number): void => {
      meter?.take(bytes);
      onProgress();
    };
    const { continueToken, ...listing } = await readListing(response, asked, moved, held);
    if (continueToken || !isVersioned(listing)) throw new WireError("the list is partial, or has no resourceVersions");
    return listing;
  }

  /** The version at which the cloud is now, and the first object of the query. */
  async glance(query: Query, asker: Asker, signal: AbortSignal): Promise<{ version: number; uid: string | undefined }> {
    const form = "metadata-protobuf";
    const response = await this.get(
      query,
      "list",
      queryPath(query, { limit: "1" }),
      acceptHeader(form, true),
      asker,
      signal,
    );
    const { checkpoint, items } = await readListing(response, form);
    return { version: checkpoint, uid: items[0]?.uid };
  }

  async watch(
    { query }: ViewSpec,
    from: ViewState,
    asker: Asker,
    signal: AbortSignal,
  ): Promise<AsyncIterable<WatchEvent[]>> {
    const seconds = asker.identity === NODE_IDENTITY ? WATCH_SECONDS.node : WATCH_SECONDS.caller;
    const path = queryPath(query, {
      watch: "true",
      resourceVersion: String(from.checkpoint),
      allowWatchBookmarks: "true",
      timeoutSeconds: String(Math.round(seconds * (1 + Math.random()))),
      ...formParams(from.form),
    });
    const response = await this.get(query, "watch", path, acceptHeader(from.form, false), asker, signal);
    if (encodingOfContentType(response.headers["content-type"]) === encodingOf(from.form))
      return events(response, from.form);
    response.body.destroy();
    throw new WireError("the watch is in another encoding than its list");
  }

  async object({ query, asked }: ViewSpec, asker: Asker, signal: AbortSignal): Promise<ObjectAnswer & { form: Form }> {
    const path = resourcePath(query, query.namespace, nameIn(query));
    const response = await this.get(query, "get", path, acceptHeader(asked, false), asker, signal);
    return readObjectAnswer(response.headers, await readAll(plainBody(response)), asked);
  }

  async itemKind({ query }: ViewSpec, asker: Asker, signal: AbortSignal): Promise<string | undefined> {
    const response = await this.get(query, "get", discoveryPath(query), JSON_TYPE, asker, signal);
    const { resources } = parseObject(await readAll(plainBody(response)));
    const listed = Array.isArray(resources) ? resources.map(asObject) : [];
    return asString(listed.find(({ name }) => name === query.resource)?.kind) || undefined;
  }

  private async get(
    query: Query,
    verb: string,
    path: string,
    accept: string,
    asker: Asker,
    signal: AbortSignal,
  ): Promise<CloudResponse> {
    const response = await this.cloud.request({
      speaker: asker.speaker,
      method: "GET",
      path,
      headers: { ...asker.credentials, accept, "accept-encoding": "gzip", "user-agent": this.userAgent },
      signal,
      account: { client: asker.client, resource: groupResource(query), verb },
    });
    if (response.status !== 200) throw await refusalOf(response);
    return response;
  }
}

function formParams(form: Form): Record<string, string> {
  return form === "table-objects" ? { includeObject: "Object" } : {};
}

async function* events(response: CloudResponse, form: Form): AsyncGenerator<WatchEvent[]> {
  const read = codecFor(form).watchReader();
  for await (const chunk of plainBody(response)) {
    const batch = read(chunk);
    if (batch.length > 0) yield batch;
  }
}
