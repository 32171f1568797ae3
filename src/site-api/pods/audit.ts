/** Records who acted on a pod: in the log at once, and as an Event that reaches the cloud when it can. */
import { randomBytes } from "node:crypto";
import { messageOf } from "../../base/index.js";
import { offlineWrites } from "../../offline-writes/index.js";
import type { Hub } from "../../proxy/index.js";
import { type Pod, staticUidOf, timestampOf } from "../objects/types.js";
import { type Caller, describeCaller } from "../server/access.js";

/** `action` follows the user's name in a sentence. It never rejects: a full disk is when a technician is needed. */
export type Audit = (reason: string, action: string) => Promise<void>;

/** With its suffix, the Event's name fits in 253 characters. */
const MAX_NAME_LENGTH = 200;

export function auditOf({ nodeName, log, use }: Hub, caller: Caller, pod: Pod): Audit {
  const { namespace = "", name } = pod.metadata;
  const uid = staticUidOf(pod) ?? pod.metadata.uid;
  return async (reason, action) => {
    const { user, role, through } = caller;
    const fields = { user, role, through, pod: `${namespace}/${name}`, action };
    log.info(fields, "a user of the site API acted on a pod");
    const time = timestampOf(Date.now());
    const event = {
      kind: "Event",
      apiVersion: "v1",
      metadata: {
        namespace,
        name: `${name.slice(0, MAX_NAME_LENGTH).replace(/[.-]+$/, "")}.${randomBytes(8).toString("hex")}`,
      },
      involvedObject: { kind: "Pod", apiVersion: "v1", namespace, name, uid },
      type: "Normal",
      reason,
      message: `${describeCaller(caller)} ${action}`,
      source: { component: "edgehub", host: nodeName },
      firstTimestamp: time,
      lastTimestamp: time,
      count: 1,
    };
    const fault = await use(offlineWrites)
      .events.post(event)
      .then((isKept) => !isKept && "the journal is full", messageOf);
    if (fault) log.warn({ ...fields, cause: fault }, "an action on a pod will not reach the cloud as an Event");
  };
}
