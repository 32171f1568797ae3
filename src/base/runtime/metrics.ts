import { Counter, collectDefaultMetrics, Gauge, Registry } from "prom-client";
import { VERSION } from "../version.js";
import { LabelledTotals } from "./labelled-totals.js";
import type { Problems } from "./problems.js";

/** Callers choose their own User-Agent and paths. Past these many of each, new ones are counted as `other`. */
const MAX_LABEL_VALUES = { client: 64, resource: 256, subresource: 32 };
const MAX_LABEL_VALUE = 128;

const REQUEST_LABELS = ["client", "verb", "resource", "code", "source"];
const LINK_LABELS = ["client", "verb", "resource", "direction"];

type Samples = number | [labels: Record<string, string>, value: number][];

/** The labels under which a request, or its bytes, are counted. */
export interface Account {
  client: string;
  resource: string;
  verb: string;
}

export class Metrics {
  readonly registry = new Registry();
  /** How many have begun since the start. */
  answers = 0;
  private readonly seen = { client: new Set<string>(), resource: new Set<string>(), subresource: new Set<string>() };
  private readonly requests = new LabelledTotals(REQUEST_LABELS);
  private readonly inFlight = new LabelledTotals(["verb"]);
  private readonly linkBytes = new LabelledTotals(LINK_LABELS);
  private hasProcessMetrics = false;

  constructor() {
    this.counter(
      "edgehub_requests_total",
      "Requests answered, by who answered them.",
      () => this.requests.samples(),
      REQUEST_LABELS,
    );
    this.gauge(
      "edgehub_answers_in_flight",
      "Answers that have begun and not ended, such as open watches.",
      () => this.inFlight.samples(),
      ["verb"],
    );
    this.counter(
      "edgehub_link_bytes_total",
      "Bytes exchanged with the cloud on a client's account. A shared watch is on its newest reader's.",
      () => this.linkBytes.samples(),
      LINK_LABELS,
    );
  }

  /** A gauge that is read when it is scraped. */
  gauge(name: string, help: string, read: () => Samples | Promise<Samples>, labelNames: string[] = []): void {
    const gauge: Gauge = new Gauge({
      name,
      help,
      labelNames,
      registers: [this.registry],
      collect: async () => {
        const samples = await read();
        gauge.reset();
        for (const [labels, value] of labelled(samples)) gauge.set(labels, value);
      },
    });
  }

  /** A counter whose total is kept elsewhere. */
  counter(name: string, help: string, read: () => Samples | Promise<Samples>, labelNames: string[] = []): void {
    const counter: Counter = new Counter({
      name,
      help,
      labelNames,
      registers: [this.registry],
      collect: async () => {
        const samples = await read();
        counter.reset();
        for (const [labels, value] of labelled(samples)) counter.inc(labels, value);
      },
    });
  }

  countTraffic({ client, resource, verb }: Account, direction: "sent" | "received", bytes: number): void {
    this.linkBytes.add([this.label("client", client), verb, this.label("resource", resource), direction], bytes);
  }

  /** The totals of `countTraffic` that came from the cloud. */
  receivedBytes(): [labels: Record<string, string>, bytes: number][] {
    return this.linkBytes.samples().filter(([{ direction }]) => direction === "received");
  }

  /** Returns what to call when the answer has ended. */
  countAnswer({ client, resource, verb }: Account, code: number, source: string): () => void {
    this.requests.add([this.label("client", client), verb, this.label("resource", resource), code, source], 1);
    this.answers++;
    this.inFlight.add([verb], 1);
    return () => this.inFlight.add([verb], -1);
  }

  text(): Promise<string> {
    // These keep timers running, so a node that no one scrapes does without.
    if (!this.hasProcessMetrics) collectDefaultMetrics({ register: this.registry });
    this.hasProcessMetrics = true;
    return this.registry.metrics();
  }

  /** For a label whose value a caller chose. */
  label(kind: keyof typeof MAX_LABEL_VALUES, value: string): string {
    const seen = this.seen[kind];
    if (seen.has(value)) return value;
    if (seen.size >= MAX_LABEL_VALUES[kind] || value.length > MAX_LABEL_VALUE) return "other";
    seen.add(value);
    return value;
  }
}

function labelled(samples: Samples): Exclude<Samples, number> {
  return typeof samples === "number" ? [[{}, samples]] : samples;
}

/** The metrics that the hub, the controller and the collector all have. */
export function describeRole(metrics: Metrics, problems: Problems, role: "hub" | "controller" | "collector"): void {
  metrics.gauge("edgehub_build_info", `The ${role}'s version.`, () => [[{ version: VERSION }, 1]], ["version"]);
  metrics.gauge(
    "edgehub_problem",
    `A problem that the ${role === "hub" ? "status" : "log"} names.`,
    () => problems.list().map(({ code }) => [{ code }, 1]),
    ["code"],
  );
}
