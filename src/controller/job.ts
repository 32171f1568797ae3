import type { Call } from "./api.js";
import type { Known, ObjectIndex } from "./informer.js";

/** What happened to an object, for its Kubernetes Event, the log and the metrics. */
export interface Report {
  type: "Normal" | "Warning";
  /** From a small set: it labels a metric. */
  reason: string;
  message: string;
}

export interface Subject extends Pick<Known<unknown>, "namespace" | "name" | "uid"> {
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
  informers: Pick<ObjectIndex<unknown>, "subscription" | "resource" | "isSynced">[];
  /** Calls `due` with every key, and then with each that may need work, until the returned function is called. */
  follow(due: (key: string) => void): () => void;
  /** Resolves to the time after which it wants the key again, if it does. */
  reconcile(key: string, writer: Writer): Promise<number | undefined>;
}
