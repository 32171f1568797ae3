/** What readers can ask, whether over gRPC or HTTP. All is answered from the store, but for `ask`. */
import { Emitter } from "../base/index.js";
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
import type { Intake } from "./intake.js";
import { outagesOf } from "./outages.js";
import { byName, type NodeRecord } from "./record.js";
import { RequestError } from "./request-error.js";
import { matcherOf, type Selection } from "./selection.js";
import type { FleetStore } from "./store.js";
import { podsOf, workloadsOf } from "./workloads.js";

export type ListRequest = Selection & { limit: number; continue: string; summary: boolean };
export type WatchRequest = Selection & { version: string; summary: boolean };

/** A page is encoded in one go, during which no report is taken. This many nodes take some 30 ms. */
const MAX_PAGE = 500;
/** And this many pods keep it under the 4 MiB that gRPC's clients accept unless told otherwise. */
const MAX_PODS_A_PAGE = 15_000;
const MAX_WATCHES = 256;
/** Keeps a quiet watch's place current, and tells its reader that the collector lives. */
const BOOKMARK_MS = 15_000;
const DAY_SECONDS = 86_400;

export class Fleet {
  watches = 0;

  constructor(
    private readonly store: FleetStore,
    private readonly intake: Pick<Intake, "ask" | "retire">,
    /** Resolves to whether the store is on disk. */
    private readonly save: () => Promise<boolean>,
  ) {}

  /** Every page shows the fleet as it was at the first. */
  list(request: ListRequest): NodeList {
    const { store } = this;
    const [version = "", ...last] = Buffer.from(request.continue, "base64url").toString().split(" ");
    if (request.continue && last.length === 0)
      throw new RequestError("invalid", "continue must come from the page before");
    const change = request.continue ? store.changeOf(version) : store.latest;
    const matching = store.at(change).filter(matcherOf(request)).sort(byName);
    const rest = matching.filter(({ name }) => name > last.join(" "));
    let pods = 0;
    const page = rest.slice(0, Math.min(request.limit || MAX_PAGE, MAX_PAGE)).filter((record) => {
      pods += request.summary ? 0 : record.pods.length;
      return pods <= MAX_PODS_A_PAGE;
    });
    const next = page.length < rest.length ? `${store.versionOf(change)} ${page.at(-1)?.name}` : "";
    return {
      version: store.versionOf(change),
      items: page.map((record) => store.viewOf(record, request.summary)),
      continue: Buffer.from(next).toString("base64url"),
      total: matching.length,
    };
  }

  /** A bad request throws at once. The watcher sets the pace, and one that falls too far behind is told so. */
  watch(request: WatchRequest, signal: AbortSignal): AsyncGenerator<FleetEvent> {
    if (this.watches >= MAX_WATCHES) throw new RequestError("excessive", `${MAX_WATCHES} watches are open already`);
    const matches = matcherOf(request);
    const from = request.version ? this.store.changeOf(request.version) : this.store.latest;
    const first = request.version ? undefined : this.store.all().filter(matches).sort(byName);
    return this.events(first, from, matches, request.summary, signal);
  }

  get(name: string): NodeView {
    const record = this.store.get(name);
    if (!record) throw new RequestError("absent", `no node ${JSON.stringify(name)} has reported`);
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
    const items = pods.slice(0, Math.min(request.limit || MAX_PAGE, MAX_PODS_A_PAGE));
    return { version: this.version, items, total: pods.length, workload };
  }

  outages(request: Selection & { seconds: number }): OutageList {
    const now = new Date();
    const since = now.getTime() - (request.seconds || DAY_SECONDS) * 1000;
    return { version: this.version, now: now.toISOString(), ...outagesOf(this.selected(request), since) };
  }

  async ask(name: string, kind: RequestKind): Promise<NodeView> {
    this.get(name);
    await this.intake.ask(name, kind);
    return this.get(name);
  }

  async retire(name: string): Promise<NodeView> {
    const last = this.get(name);
    this.intake.retire(name);
    if (await this.save()) return last;
    throw new RequestError(
      "unavailable",
      "the node is retired, but the disk refused that, so a restart may bring it back",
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
    const stirred = new Emitter();
    let isBookmarkDue = first !== undefined;
    const unsubscribe = store.changed.add(() => stirred.emit());
    const timer = setInterval(() => {
      isBookmarkDue = true;
      stirred.emit();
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
          await stirred.next(signal);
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
      unsubscribe();
    }
  }
}
