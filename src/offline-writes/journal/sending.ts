/** What every delivery from the journal shares: one request, the meaning of its status, and the retries. */
import { Backoff, type Emitter, Notifier, USER_AGENT } from "../../base/index.js";
import { type Principal, readAll } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import { acceptHeader, JSON_TYPE } from "../../kube/index.js";

const RETRY_MS = { first: 500, max: 30_000 };
/** With nothing to retry, a round only checks deadlines. */
const IDLE_MS = 60_000;
/** The API server's own limit is a minute, and a dead link is noticed sooner. */
const TIMEOUT_MS = 60_000;
/** Authorization can lag on a ready server too. After this many rounds with a 403, a 403 is final. */
export const MAX_REFUSALS = 5;
const VERBS = { GET: "get", POST: "create", PUT: "update", PATCH: "patch" };

export interface Outgoing {
  method: keyof typeof VERBS;
  path: string;
  /** For the traffic metrics. */
  resource: string;
  body?: Buffer | undefined;
  /** JSON by default. */
  contentType?: string | undefined;
  /** By default only the object's metadata, in JSON. */
  accept?: string | undefined;
  userAgent?: string | undefined;
}

export interface Reply {
  status: number;
  body: Buffer;
}

/** Rejects with a `LinkError` if the cloud gives no answer. */
export async function send(cloud: Cloud, sender: Principal, outgoing: Outgoing): Promise<Reply> {
  const { method, path, resource, body, contentType = JSON_TYPE, userAgent = USER_AGENT } = outgoing;
  const response = await cloud.request({
    credentialMode: sender.credentialMode,
    method,
    path,
    headers: {
      ...sender.credentials,
      ...(body && { "content-type": contentType }),
      accept: outgoing.accept ?? acceptHeader("metadata-json", false),
      "user-agent": userAgent,
    },
    body,
    requireReady: sender.requireReady,
    signal: AbortSignal.timeout(TIMEOUT_MS),
    account: { client: sender.client, resource, verb: VERBS[method] },
  });
  return { status: response.status, body: await readAll(response.body) };
}

export function isTemporary(status: number): boolean {
  return status === 408 || status === 429 || status >= 500;
}

export function isRefusal(status: number): boolean {
  return status >= 300 && !isTemporary(status);
}

/** A starting server refuses everything, so a refusal counts only if a ready one repeats it. Throws if none is ready. */
export async function confirmed(sender: Principal, attempt: (sender: Principal) => Promise<Reply>): Promise<Reply> {
  const reply = await attempt(sender);
  return isRefusal(reply.status) ? attempt({ ...sender, requireReady: true }) : reply;
}

export function isUp({ link }: Pick<Cloud, "link">): boolean {
  return link.state === "online" || link.state === "relayed";
}

/** Runs `round` when the link changes, at each of `events`, and again while it resolves to false or fails. */
export async function runRounds(
  cloud: Cloud,
  events: Pick<Emitter, "add">[],
  round: () => Promise<boolean>,
  signal: AbortSignal,
): Promise<void> {
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  const notifier = new Notifier(cloud.linkChanged, ...events);
  while (!signal.aborted) {
    const isDone = await round().catch(() => false);
    if (isDone) backoff.reset();
    await notifier.next(signal, isDone ? IDLE_MS : backoff.nextMs());
  }
  notifier.close();
}
