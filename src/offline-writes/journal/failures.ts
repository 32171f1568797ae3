import { Mutex, type Problems, safeText } from "../../base/index.js";
import type { Cloud } from "../../cloud/index.js";
import { asString, ignoreWireError, JSON_TYPE, parseObject } from "../../kube/index.js";
import { hashKey } from "../../storage/index.js";
import type { EventQueue } from "./event-queue.js";
import type { Journal } from "./journal.js";
import type { Reply } from "./sending.js";

/** A write as the status names it. */
export interface WriteSummary {
  resource: string;
  namespace?: string | undefined;
  name: string;
  client: string;
  verb: string;
  /** When it was accepted. */
  since: string;
}

export interface Failure extends WriteSummary {
  at: string;
  /** The status with which the cloud refused it. */
  code?: number | undefined;
  reason: string;
}

const HOUR_MS = 3_600_000;
/** Each failure also becomes an Event, so the status needs only the latest. */
const LISTED = { count: 20, ms: 24 * HOUR_MS };
const PROBLEM_MS = HOUR_MS;
const MAX_REASON_LENGTH = 300;
/** A write is given up this long after the first try. Network agents renew their plugin's token within a day. */
const DEADLINE_MS = 24 * HOUR_MS;
/** The deadline may pass in an outage, so a link that has just returned gets this long. */
const GRACE_MS = 10 * 60_000;
const KEY = "state-failures";
const UNDELIVERED = "write-undelivered";

export function isOverdue(
  { firstTriedAt = Infinity }: { firstTriedAt?: number | undefined },
  { link }: Cloud,
): boolean {
  return Date.now() > Math.max(firstTriedAt + DEADLINE_MS, link.since.getTime() + GRACE_MS);
}

/** Reports the acknowledged writes that the cloud will never have: in the status, as a problem and as an Event. */
export class Failures {
  /** How many there were in this run. */
  count = 0;
  recent: Failure[] = [];
  private readonly saving = new Mutex();

  constructor(
    private readonly nodeName: string,
    private readonly journal: Journal,
    private readonly events: EventQueue,
    private readonly problems: Problems,
  ) {}

  async load(): Promise<void> {
    this.recent = (await this.journal.getJson<Failure[]>(KEY)) ?? [];
    this.expire();
  }

  /** Throws if the report cannot be stored. The write must then stay in the journal. */
  report(write: WriteSummary, cause: Reply | string): Promise<void> {
    return this.saving.run(async () => {
      const [code, text] = typeof cause === "string" ? [undefined, cause] : [cause.status, await messageIn(cause)];
      const reason = safeText(text.slice(0, MAX_REASON_LENGTH));
      const failure = { ...write, at: new Date(Date.now()).toISOString(), code, reason };
      const id = hashKey(write);
      const event = { path: "/api/v1/namespaces/default/events", contentType: JSON_TYPE, resource: "events" };
      if (!(await this.events.report(id, { ...event, client: "edgehub", body: this.eventFor(id, failure) })))
        throw new Error("the journal has no room for another report");
      this.count++;
      this.recent = [...this.recent, failure].slice(-LISTED.count);
      this.expire();
      await this.journal.keepJson(KEY, this.recent);
    });
  }

  /** Drops old failures from the status, and updates the problem. */
  expire(): void {
    const ageOf = ({ at }: Failure): number => Math.abs(Date.now() - Date.parse(at));
    this.recent = this.recent.filter((failure) => ageOf(failure) < LISTED.ms);
    const last = this.recent.at(-1);
    const hint = "make the write again if it is still needed, as by restarting its client; /v1/status lists the others";
    const isNews = last && ageOf(last) < PROBLEM_MS;
    this.problems.replace(UNDELIVERED, isNews ? { code: UNDELIVERED, message: describe(last), hint } : undefined);
  }

  private eventFor(id: string, failure: Failure): Buffer {
    const { nodeName } = this;
    const time = failure.at.replace(/\.\d+Z$/, "Z");
    const event = {
      apiVersion: "v1",
      kind: "Event",
      metadata: { name: `edgehub.${id}` },
      // The pod or its namespace may be gone. Kubelet also gives the Node's name as its UID, and kubectl expects that.
      involvedObject: { kind: "Node", name: nodeName, uid: nodeName },
      type: "Warning",
      reason: "OfflineWriteFailed",
      message: describe(failure),
      source: { component: "edgehub", host: nodeName },
      firstTimestamp: time,
      lastTimestamp: time,
      count: 1,
    };
    return Buffer.from(JSON.stringify(event));
  }
}

function describe({ client, resource, namespace, name, reason }: Failure): string {
  return `${client}'s offline write to ${resource} ${namespace ? `${namespace}/` : ""}${name} was undone: ${reason}`;
}

async function messageIn({ status, body }: Reply): Promise<string> {
  const parsed = await (async () => parseObject(body))().catch(ignoreWireError);
  return asString(parsed?.message) || `the cloud answered ${status}`;
}
