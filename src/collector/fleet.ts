/** The operations behind the gRPC and HTTP APIs. All are answered from the store, except `request`. */
import { Notifier } from "../base/index.js";
import type {
  FleetEvent,
  GroupList,
  NodeList,
  NodeView,
  OutageList,
  PodList,
  RequestKind,
  WorkloadList,
} from "../fleet-api/index.js";
import { groupOf, groupsOf } from "./groups.js";
import { outagesOf } from "./outages.js";
import { byName, type NodeRecord } from "./record.js";
import type { ReportReceiver } from "./report-receiver.js";
import { RequestError } from "./request-error.js";
import { matcherOf, type Selection } from "./selection.js";
import type { FleetStore } from "./store.js";
import { podsOf, workloadsOf } from "./workloads.js";

export type ListRequest = Selection & { limit: number; continue: string; summary: boolean };
export type WatchRequest = Selection & { version: string; summary: boolean };

/** Encoding a page blocks the event loop. This many nodes take about 30 ms. */
const PAGE_SIZE = 500;
/** This many pods keep a page under gRPC's default message limit of 4 MiB. */
const MAX_PODS_PER_PAGE = 15_000;
const MAX_WATCHES = 256;
/** A bookmark keeps an idle watch's version current, and shows the client that the collector is alive. */
const BOOKMARK_MS = 15_000;
const DAY_SECONDS = 86_400;

export class Fleet {
  watches = 0;

  constructor(
    private readonly store: FleetStore,
    private readonly receiver: Pick<ReportReceiver, "request" | "retire">,
    /** Saves the store, and resolves to whether that succeeded. */
    private readonly save: () => Promise<boolean>,
  ) {}

  /** Every page shows the fleet at the version of the first page. */
  list(request: ListRequest): NodeList {
    const { store } = this;
    const [version = "", ...last] = Buffer.from(request.continue, "base64url").toString().split(" ");
    if (request.continue && last.length === 0)
      throw new RequestError("invalid", "continue must come from the page before");
    const change = request.continue ? store.changeOf(version) : store.latest;
    const matching = store.at(change).filter(matcherOf(request)).sort(byName);
    const rest = matching.filter(({ name }) => name > last.join(" "));
    let pods = 0;
    const page = rest.slice(0, Math.min(request.limit || PAGE_SIZE, PAGE_SIZE)).filter((record) => {
      pods += request.summary ? 0 : record.pods.length;
      return pods <= MAX_PODS_PER_PAGE;
    });
    const next = page.length < rest.length ? `${store.versionOf(change)} ${page.at(-1)?.name}` : "";
    return {
      version: store.versionOf(change),
      items: page.map((record) => store.viewOf(record, request.summary)),
      continue: Buffer.from(next).toString("base64url"),
      total: matching.length,
    };
  }

  /** A bad request throws synchronously. The client sets the pace, and gets a 410 if it falls too far behind. */
  watch(request: WatchRequest, signal: AbortSignal): AsyncGenerator<FleetEvent> {
    if (this.watches >= MAX_WATCHES) throw new RequestError("exhausted", `${MAX_WATCHES} watches are open already`);
    const matches = matcherOf(request);
    const from = request.version ? this.store.changeOf(request.version) : this.store.latest;
    const first = request.version ? undefined : this.store.all().filter(matches).sort(byName);
    return this.events(first, from, matches, request.summary, signal);
  }

  get(name: string): NodeView {
    const record = this.store.get(name);
    if (!record) throw new RequestError("notFound", `no node ${JSON.stringify(name)} has reported`);
    return this.store.viewOf(record);
  }

  groups(request: Selection & { label: string }): GroupList {
    const records = this.selected(request);
    return { version: this.version, items: groupsOf(records, request.label), all: groupOf("", records) };
  }

  workloads(request: Selection): WorkloadList {
    return { version: this.version, items: workloadsOf(this.store.all(), matcherOf(request)) };
  }

  pods(request: Selection & { workload: string; limit: number }): PodList {
    const { workload, pods } = podsOf(request.workload, this.store.all(), matcherOf(request));
    const items = pods.slice(0, Math.min(request.limit || PAGE_SIZE, MAX_PODS_PER_PAGE));
    return { version: this.version, items, total: pods.length, workload };
  }

  outages(request: Selection & { seconds: number }): OutageList {
    const now = new Date();
    const since = now.getTime() - (request.seconds || DAY_SECONDS) * 1000;
    return { version: this.version, now: now.toISOString(), ...outagesOf(this.selected(request), since) };
  }

  async request(name: string, kind: RequestKind): Promise<NodeView> {
    this.get(name);
    await this.receiver.request(name, kind);
    return this.get(name);
  }

  async retire(name: string): Promise<NodeView> {
    const last = this.get(name);
    this.receiver.retire(name);
    if (await this.save()) return last;
    throw new RequestError(
      "unavailable",
      "the node is retired, but that could not be saved, so a restart may bring it back",
    );
  }

  private get version(): string {
    return this.store.versionOf(this.store.latest);
  }

  private selected(selection: Selection): NodeRecord[] {
    return this.store.all().filter(matcherOf(selection));
  }

  private async *events(
    first: NodeRecord[] | undefined,
    from: number,
    matches: (record: NodeRecord) => boolean,
    summary: boolean,
    signal: AbortSignal,
  ): AsyncGenerator<FleetEvent> {
    const { store } = this;
    const notifier = new Notifier(store.changed);
    let isBookmarkDue = first !== undefined;
    const timer = setInterval(() => {
      isBookmarkDue = true;
      notifier.notify();
    }, BOOKMARK_MS);
    this.watches++;
    try {
      for (const record of first?.splice(0) ?? [])
        yield { type: "ADDED", version: "", node: store.viewOf(record, summary) };
      for (let at = from; !signal.aborted; ) {
        if (isBookmarkDue) {
          isBookmarkDue = false;
          yield { type: "BOOKMARK", version: store.versionOf(at) };
        }
        const change = store.after(at);
        if (!change) {
          await notifier.next(signal);
          continue;
        }
        const version = store.versionOf(++at);
        const [matched, matchesNow] = [change.before, change.after].map((record) => record && matches(record));
        const record = change.after ?? change.before;
        const type = matchesNow ? (matched ? "MODIFIED" : "ADDED") : "DELETED";
        if (record && (matched || matchesNow)) yield { type, version, node: store.viewOf(record, summary) };
      }
    } finally {
      this.watches--;
      clearInterval(timer);
      notifier.close();
    }
  }
}
