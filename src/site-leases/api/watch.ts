/** Serves one watch of the site's Leases. */

import { once } from "node:events";
import { PassThrough } from "node:stream";
import { messageOf } from "../../base/index.js";
import { expired, FROM_SITE } from "../../cache/index.js";
import { failure, flagOf, keyOf, parseVersion, type Status, StatusError } from "../../kube/index.js";
import { type ProxyResponse, watchLifetime } from "../../proxy/index.js";
import type { Lease, LeaseEvent, LeaseStore } from "../contract.js";
import type { Presenter } from "./presenter.js";
import { type Selection, startOf } from "./selection.js";

/** As on the API server. */
const BOOKMARK_INTERVAL_MS = 60_000;
/** A client that reads nothing for this long is disconnected. It resumes from its last event. */
const STALLED_READER_MS = 30_000;

export interface WatchOptions {
  store: LeaseStore;
  presenter: Presenter;
  selection: Selection;
  params: URLSearchParams;
  /** The Leases of the watch's namespace, as they are now. */
  listed: { items: Lease[]; resourceVersion: string };
}

export class LeaseWatch {
  private readonly body = new PassThrough();
  private readonly ended = new AbortController();
  /** The client has every event up to this version. */
  private version: string;
  /** With a label selector, the Leases that match as of `version`. */
  private readonly matching = new Map<string, Lease>();
  /** Those whose state at `version` is known, so that the client can be told when one starts or stops matching. */
  private readonly known = new Set<string>();

  constructor(private readonly options: WatchOptions) {
    const { selection, params, listed } = options;
    this.version = (startOf(params) === "changes" && selection.resourceVersion) || listed.resourceVersion;
    for (const lease of selection.hasLabels ? listed.items : [])
      if (parseVersion(lease.metadata.resourceVersion) <= parseVersion(this.version)) this.remember(lease);
  }

  /** `finished` aborts when the client has gone. */
  start(finished: AbortSignal): ProxyResponse {
    const { presenter, params } = this.options;
    const bookmarks = setInterval(() => this.sendBookmark(), BOOKMARK_INTERVAL_MS);
    const lifetime = setTimeout(() => {
      this.sendBookmark();
      this.end();
    }, watchLifetime(params));
    this.ended.signal.addEventListener("abort", () => {
      clearInterval(bookmarks);
      clearTimeout(lifetime);
    });
    finished.addEventListener("abort", () => this.end());
    if (finished.aborted) this.end();
    this.sendEvents().then(
      () => this.end(),
      (error) => this.end(error instanceof StatusError ? error.status : failure(503, messageOf(error))),
    );
    const headers = { "content-type": presenter.codec.watchContentType, "cache-control": "no-cache, private" };
    return { ...FROM_SITE, kind: "stream", status: 200, headers, body: this.body };
  }

  /** Ends after what is queued, with an `ERROR` event if there is a `status`. */
  end(status?: Status): void {
    if (this.ended.signal.aborted) return;
    this.ended.abort();
    if (status) this.body.write(this.options.presenter.codec.writeError(status));
    this.body.end();
  }

  endWhen(signal: AbortSignal | undefined, status?: Status): void {
    if (signal?.aborted) this.end(status);
    signal?.addEventListener("abort", () => this.end(status), { signal: this.ended.signal });
  }

  private async sendEvents(): Promise<void> {
    const { store, presenter, selection, params, listed } = this.options;
    const start = startOf(params);
    const state = start === "changes" ? [] : listed.items.filter(selection.matches);
    const frames = state.map((lease) => presenter.event("ADDED", lease));
    if (start === "streamed-list") frames.push(presenter.bookmark(this.version, true));
    // In one write, because no bookmark may come between them.
    if (frames.length > 0) await this.send(Buffer.concat(frames));
    for await (const event of store.watch(this.version, this.ended.signal)) {
      const seen = selection.mayMatch(event.lease) && this.project(event);
      this.version = event.lease.metadata.resourceVersion ?? this.version;
      if (seen) await this.send(presenter.event(seen.type, seen.lease));
    }
  }

  /** As on the server, a Lease that starts to match the labels is `ADDED`, and one that stops is `DELETED`. */
  private project(event: LeaseEvent): LeaseEvent | undefined {
    const { selection } = this.options;
    const { type, lease } = event;
    if (!selection.hasLabels) return event;
    const key = keyOf(lease.metadata);
    if (type === "MODIFIED" && !this.known.has(key)) throw new StatusError(expired(parseVersion(this.version)));
    const before = this.matching.get(key);
    this.matching.delete(key);
    this.known.delete(key);
    if (type === "DELETED") return selection.matches(lease) ? event : undefined;
    this.remember(lease);
    if (this.matching.has(key)) return { type: before ? "MODIFIED" : "ADDED", lease };
    const resourceVersion = lease.metadata.resourceVersion ?? "";
    return before && { type: "DELETED", lease: { ...before, metadata: { ...before.metadata, resourceVersion } } };
  }

  private remember(lease: Lease): void {
    this.known.add(keyOf(lease.metadata));
    if (this.options.selection.matches(lease)) this.matching.set(keyOf(lease.metadata), lease);
  }

  private sendBookmark(): void {
    const { presenter, params } = this.options;
    if (flagOf(params, "allowWatchBookmarks") && !this.body.writableNeedDrain)
      this.body.write(presenter.bookmark(this.version, false));
  }

  private async send(frame: Buffer): Promise<void> {
    const { signal } = this.ended;
    signal.throwIfAborted();
    if (this.body.write(frame)) return;
    const stalled = setTimeout(() => this.body.destroy(), STALLED_READER_MS);
    await once(this.body, "drain", { signal }).finally(() => clearTimeout(stalled));
  }
}
