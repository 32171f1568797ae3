import { Listeners } from "../../base/index.js";
import type { Cloud, CloudResponse } from "../../cloud/index.js";
import { type ObjectAnswer, type WatchEvent, WireError, codecFor, acceptHeader, encodingOf, encodingOfContentType, type Form, JSON_TYPE, asObject, asString, parseObject, nameIn, type Query, queryPath, discoveryPath, groupResource, resourcePath } from "../../kube/index.js";
import { isVersioned, listGrew, plainBody, readAll, readListing, readObjectAnswer, refusalOf } from "./responses.js";
import { type Asker, NODE_IDENTITY } from "../principal.js";
import type { Objects } from "../views/objects.js";
import { PagedLists } from "./paged-list.js";
import { type Listing, type Source, PARTIAL_EVENT, Refusal } from "./source.js";
import { type ViewSpec, type ViewState, viewKey } from "../views/view-record.js";

/**
 * How long one upstream watch lasts, before up to as much again of jitter. The server checks rights only when a
 * watch starts, so callers' watches are short: a right that is taken away stops working within a minute.
 */
const WATCH_SECONDS = { node: 900, caller: 25 };

/** The API server names the flow schema and the priority level that it applied, by their UIDs. */
const FLOW_HEADERS = ["x-kubernetes-pf-flowschema-uid", "x-kubernetes-pf-prioritylevel-uid"];

export type ReadVerb = "get" | "list" | "watch";

/** The start of a consistent list. */
export interface Glance {
  /** The version at which the cloud is now. */
  version: number;
  /** Of the first object. */
  uid: string | undefined;
  /** These are made with the cluster, so they tell it apart from others. */
  flowUids: string[];
}

/** Lists and watches the API server. */
export class CloudSource implements Source {
  readonly changed = new Listeners();
  readonly lists = new PagedLists();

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
    spec: ViewSpec,
    asker: Asker,
    onProgress: () => void,
    signal: AbortSignal,
    held?: Objects,
  ): Promise<Listing> {
    const { query, asked } = spec;
    const meter = asker.allowance?.meter(signal);
    let [metered, items] = [0, 0];
    return this.lists.list({
      key: viewKey(spec),
      size: held?.size(),
      signal,
      isLinkUp: () => this.origin() !== undefined,
      onProgress(bytes) {
        meter?.take(Math.max(0, bytes - metered));
        metered = Math.max(metered, bytes);
        onProgress();
      },
      fetchPage: async (limit, token, onRead) => {
        const paging = { ...(limit > 0 && { limit: String(limit) }), ...(token && { continue: token }) };
        const path = queryPath(query, { ...formParams(asked), ...paging });
        const response = await this.get(query, "list", path, acceptHeader(asked, true), asker, signal);
        let bytes = 0;
        const count = (more: number, itemsSoFar: number): void => {
          bytes += more;
          onRead(bytes, itemsSoFar);
        };
        const page = await readListing(response, asked, count, held);
        if (!isVersioned(page)) throw new WireError("the list has no resourceVersions");
        items += page.items.length;
        listGrew.emit(items);
        return page;
      },
    });
  }

  async glance(query: Query, asker: Asker, signal: AbortSignal): Promise<Glance> {
    const form = "metadata-protobuf";
    const path = queryPath(query, { limit: "1" });
    const response = await this.get(query, "list", path, acceptHeader(form, true), asker, signal);
    const { checkpoint, items } = await readListing(response, form);
    const flowUids = FLOW_HEADERS.flatMap((name) => response.headers[name] || []);
    return { version: checkpoint, uid: items[0]?.uid, flowUids };
  }

  /** The status that a ready server gives to this read. It transfers next to nothing. */
  async statusOf(query: Query, verb: ReadVerb, asker: Asker, signal: AbortSignal): Promise<number> {
    const params: Record<string, string> = verb === "watch" ? { watch: "true", timeoutSeconds: "1" } : { limit: "1" };
    const path = verb === "get" ? resourcePath(query, query.namespace, nameIn(query)) : queryPath(query, params);
    const accept = acceptHeader("metadata-protobuf", verb === "list");
    try {
      (await this.get(query, verb, path, accept, { ...asker, requireReady: true }, signal)).body.destroy();
      return 200;
    } catch (error) {
      if (error instanceof Refusal) return error.status;
      throw error;
    }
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
      requireReady: asker.requireReady,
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
    yield batch.length > 0 ? batch : PARTIAL_EVENT;
  }
}
