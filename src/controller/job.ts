import { randomUUID } from "node:crypto";
import { type Log, messageOf } from "../base/index.js";
import type { Api, Call } from "./api.js";
import type { Term } from "./election.js";
import type { IndexedObject, ObjectIndex } from "./object-index.js";

/** What happened to an object, for its Kubernetes Event, the log and the metrics. */
export interface Report {
  type: "Normal" | "Warning";
  /** From a small set: it labels a metric. */
  reason: string;
  message: string;
}

export interface Subject extends Pick<IndexedObject<unknown>, "namespace" | "name" | "uid"> {
  apiVersion: string;
  kind: string;
}

/** The leader's hand. Both throw once its term is over. */
export interface Writer {
  /** The body names the version that the decision was made on, so that a stale one fails with 409. */
  patch(call: Required<Omit<Call, "verb">>): Promise<void>;
  report(subject: Subject, report: Report): Promise<void>;
}

/** One thing that the controller keeps true. */
export interface Job {
  name: string;
  /** No work is done until all of them are synced. */
  indexes: Pick<ObjectIndex<unknown>, "informer" | "resource" | "isSynced">[];
  /** Calls `enqueue` with every key, and then with each that may need work, until the returned function is called. */
  follow(enqueue: (key: string) => void): () => void;
  /** Resolves to the time after which it wants the key again, if it does. */
  reconcile(key: string, writer: Writer): Promise<number | undefined>;
}

const COMPONENT = "edge-hub-controller";

interface WriterOptions {
  api: Api;
  log: Log;
  identity: string;
  onReport(report: Report): void;
}

/** Every write of a term goes through here, so none is sent after it. */
export function writerFor(term: Term, { api, log, identity, onReport }: WriterOptions): Writer {
  return {
    async patch(call) {
      term.confirm();
      await api({ ...call, verb: "patch" }, term.signal);
    },
    async report(subject, report) {
      const { kind, namespace, name } = subject;
      log.info({ kind, namespace: namespace || undefined, name, reason: report.reason }, report.message);
      onReport(report);
      term.confirm();
      const path = `/api/v1/namespaces/${namespace || "default"}/events`;
      const body = eventOf(subject, report, identity);
      // The change is made, and is not made again for want of its Event.
      await api({ verb: "create", resource: "events", path, body }, term.signal).catch((error) =>
        log.warn({ kind, name, cause: messageOf(error) }, "an Event was not recorded"),
      );
    },
  };
}

function eventOf({ apiVersion, kind, namespace, name, uid }: Subject, report: Report, identity: string): object {
  const now = new Date().toISOString();
  return {
    // An object's own name may be too long for an Event's, or have characters that one cannot.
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
