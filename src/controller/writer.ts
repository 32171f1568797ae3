import { randomUUID } from "node:crypto";
import { type Log, messageOf } from "../base/index.js";
import type { Api } from "./api.js";
import type { Term } from "./election.js";
import type { Report, Subject, Writer } from "./job.js";

const COMPONENT = "edge-hub-controller";

export interface WriterOptions {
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
