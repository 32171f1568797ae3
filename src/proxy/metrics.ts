import { Counter, collectDefaultMetrics, Gauge, Registry } from "prom-client";
import type { CloudRequest } from "../cloud/contract.js";
import { type ApiRequest, groupResource } from "../kube/request.js";

/** Callers choose their own User-Agent and paths. Past these many of each, new ones are counted as `other`. */
const MOST_LABEL_VALUES = { client: 64, resource: 256, subresource: 32 };
const LONGEST_LABEL_VALUE = 128;

type Samples = number | [labels: Record<string, string>, value: number][];

export class Metrics {
  readonly registry = new Registry();
  private readonly seen = { client: new Set<string>(), resource: new Set<string>(), subresource: new Set<string>() };
  private readonly requests = new Counter({
    name: "edgehub_requests_total",
    help: "Requests answered, by who answered them.",
    labelNames: ["client", "verb", "resource", "code", "source"],
    registers: [this.registry],
  });
  private readonly inFlight = new Gauge({
    name: "edgehub_answers_in_flight",
    help: "Answers that have begun and not ended, such as open watches.",
    labelNames: ["verb"],
    registers: [this.registry],
  });
  private readonly linkBytes = new Counter({
    name: "edgehub_link_bytes_total",
    help: "Bytes exchanged with the cloud on a client's account. A shared watch is on its newest reader's.",
    labelNames: ["client", "verb", "resource", "direction"],
    registers: [this.registry],
  });
  private hasProcessMetrics = false;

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

  countTraffic(
    { client, resource, verb }: CloudRequest["account"],
    direction: "sent" | "received",
    bytes: number,
  ): void {
    this.linkBytes.inc(
      { client: this.label("client", client), verb, resource: this.label("resource", resource), direction },
      bytes,
    );
  }

  /** The totals of `countTraffic` that came from the cloud. */
  async receivedBytes(): Promise<[labels: Record<string, string>, bytes: number][]> {
    const { values } = await this.linkBytes.get();
    const received = values.filter(({ labels }) => labels.direction === "received");
    return received.map(({ labels, value }) => [labels as Record<string, string>, value]);
  }

  /** Returns what to call when the answer has ended. */
  countAnswer(request: ApiRequest, client: string, code: number, source: string): () => void {
    const [verb, resource] = request.kind === "resource" ? [request.verb, groupResource(request)] : ["other", ""];
    this.requests.inc({
      client: this.label("client", client),
      verb,
      resource: this.label("resource", resource),
      code,
      source,
    });
    this.inFlight.inc({ verb });
    return () => this.inFlight.dec({ verb });
  }

  text(): Promise<string> {
    // These keep timers running, so a node that no one scrapes does without.
    if (!this.hasProcessMetrics) collectDefaultMetrics({ register: this.registry });
    this.hasProcessMetrics = true;
    return this.registry.metrics();
  }

  /** For a label whose value a caller chose. */
  label(kind: keyof typeof MOST_LABEL_VALUES, value: string): string {
    const seen = this.seen[kind];
    if (seen.size < MOST_LABEL_VALUES[kind] && value.length <= LONGEST_LABEL_VALUE) seen.add(value);
    return seen.has(value) ? value : "other";
  }
}

function labelled(samples: Samples): Exclude<Samples, number> {
  return typeof samples === "number" ? [[{}, samples]] : samples;
}
