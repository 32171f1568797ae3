import { randomUUID } from "node:crypto";
import { type Log, messageOf, type Unsubscribe } from "../base/index.js";
import type { Api, Call } from "../cache/index.js";
import type { Term } from "./election.js";
import type { IndexedObject, ObjectIndex } from "./object-index.js";

/** What happened to an object, for its Kubernetes Event, the log and the metrics. */
export interface Report {
  type: "Normal" | "Warning";
  /** It labels a metric, so it must come from a small set. */
  reason: string;
  message: string;
}

export interface Subject extends Pick<IndexedObject<unknown>, "namespace" | "name" | "uid"> {
  apiVersion: string;
  kind: string;
}

/** Makes the leader's writes. All methods throw once its term is over. */
export interface Writer {
  /** The body must have the resourceVersion that the decision was based on, so that a stale decision fails with 409. */
  patch(call: Required<Pick<Call, "resource" | "path" | "body">>): Promise<void>;
  /** Any other call. It resolves to the server's answer. */
  send(call: Call): Promise<unknown>;
  report(subject: Subject, report: Report): Promise<void>;
  /** Aborts when the term ends. */
  readonly signal: AbortSignal;
}

/** One reconcile loop of the controller. */
export interface Job {
  name: string;
  /** No work is done until all of them are synced. */
  indexes: Pick<ObjectIndex<unknown>, "informer" | "resource" | "isSynced">[];
  /** Calls `enqueue` with every key, and then with each that may need work, until it is unsubscribed. */
  follow(enqueue: (key: string) => void): Unsubscribe[];
  /** Resolves to the ms after which the key is queued again, or to undefined. */
  reconcile(key: string, writer: Writer): Promise<number | undefined>;
}

const COMPONENT = "edge-hub-controller";

interface WriterOptions {
  api: Api;
  log: Log;
  identity: string;
  onReport(report: Report): void;
}

/** Every write of a term goes through this writer, so none is sent after the term. */
export function writerFor(term: Term, { api, log, identity, onReport }: WriterOptions): Writer {
  return {
    async patch(call) {
      term.confirm();
      await api({ ...call, verb: "patch" }, term.signal);
    },
    async send(call) {
      term.confirm();
      return api(call, term.signal);
    },
    signal: term.signal,
    async report(subject, report) {
      const { kind, namespace, name } = subject;
      log.info({ kind, namespace: namespace || undefined, name, reason: report.reason }, report.message);
      onReport(report);
      term.confirm();
      const path = `/api/v1/namespaces/${namespace || "default"}/events`;
      const body = eventOf(subject, report, identity);
      // The change has been made, so a failed Event must not cause a retry.
      await api({ verb: "create", resource: "events", path, body }, term.signal).catch((error) =>
        log.warn({ kind, name, cause: messageOf(error) }, "an Event was not recorded"),
      );
    },
  };
}

function eventOf({ apiVersion, kind, namespace, name, uid }: Subject, report: Report, identity: string): object {
  const now = new Date().toISOString();
  return {
    // The object's name may be too long for an Event's name, or have characters that are not allowed there.
    metadata: { name: `${COMPONENT}.${randomUUID()}` },
    involvedObject: { apiVersion, kind, namespace, name, uid },
    ...report,
    count: 1,
    firstTimestamp: now,
    lastTimestamp: now,
    source: { component: COMPONENT },
    reportingComponent: COMPONENT,
    reportingInstance: identity,
  };
}
