import { isDeepStrictEqual } from "node:util";
import { Backoff, type Emitter, messageOf, Notifier, sleepUntil } from "../../base/index.js";
import type { CertificateTools } from "../../certificates/index.js";
import { LinkError } from "../../cloud/index.js";
import { resourcePath } from "../../kube/index.js";
import { TYPES } from "../../node/index.js";
import { ACKNOWLEDGEMENT_ANNOTATION, type PoolAcknowledgement } from "../../pool-api/index.js";
import type { Hub } from "../../proxy/index.js";
import { concernsPool, type OwnNode, type SeenNode } from "./own-node.js";

export interface AcknowledgerOptions {
  hub: Pick<Hub, "nodeName" | "cloud" | "problems">;
  node: OwnNode;
  tools: CertificateTools;
  /** What is on disk, or undefined while that is in doubt. */
  durable(): PoolAcknowledgement | undefined;
  changed: Emitter;
  drain(): Promise<void>;
}

/** The pause after each write of one text. It grows, in case someone else keeps changing the annotation. */
const RETRY_MS = { first: 500, max: 60_000 };
const REFUSED = "pool-acknowledgement-failed";

/** Keeps the Node's acknowledgement equal to what this hub has on disk. */
export async function acknowledge(options: AcknowledgerOptions, signal: AbortSignal): Promise<void> {
  const { hub, node, durable, changed } = options;
  const notifier = new Notifier(changed, node.changed, hub.cloud.linkChanged);
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  let last = { text: "", at: 0 };
  try {
    while (!signal.aborted) {
      const [seen, state] = [await node.read(), durable()];
      const text = seen && state && textToWrite(seen, state);
      if (!text || hub.cloud.link.state === "offline") {
        hub.problems.clear(REFUSED);
        await notifier.next(signal);
        continue;
      }
      if (text !== last.text || performance.now() - last.at > 2 * RETRY_MS.max) backoff.reset();
      last = { text, at: performance.now() };
      const isStillTrue = (): boolean => !signal.aborted && isDeepStrictEqual(durable(), state);
      try {
        await untilDrained(options, signal);
        const latest = await node.read();
        if (latest && isStillTrue()) await write(options, latest, text, signal);
      } catch (error) {
        report(options, error);
      }
      if (isStillTrue()) await sleepUntil(backoff.nextMs(), [changed, hub.cloud.linkChanged], signal);
    }
  } finally {
    notifier.close();
  }
}

/** Undefined if the Node says it already, or has nothing to do with a pool. */
function textToWrite(seen: SeenNode, state: PoolAcknowledgement): string | undefined {
  const confirmed = state.confirmed ?? seen.acknowledged?.confirmed;
  const wanted = { ...state, ...(confirmed !== undefined && { confirmed }) };
  const isDue = (concernsPool(seen) || state.using !== "") && !isDeepStrictEqual(wanted, seen.acknowledged);
  return isDue ? JSON.stringify(wanted) : undefined;
}

/** A drain cannot be aborted, and must not delay the hub's shutdown. */
function untilDrained({ drain }: AcknowledgerOptions, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const stop = (): void => resolve();
    signal.addEventListener("abort", stop);
    drain()
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", stop));
  });
}

/** The resourceVersion is a precondition, so a write that was delayed cannot replace a later one. */
async function write(
  { hub, tools }: AcknowledgerOptions,
  { version }: SeenNode,
  text: string,
  signal: AbortSignal,
): Promise<void> {
  const metadata = { resourceVersion: String(version), annotations: { [ACKNOWLEDGEMENT_ANNOTATION]: text } };
  const api = new tools.ApiClient(hub.cloud, TYPES.Node.resource, signal);
  await api.patch(resourcePath(TYPES.Node, "", hub.nodeName), { metadata });
}

function report({ hub, tools }: AcknowledgerOptions, error: unknown): void {
  const status = error instanceof tools.ApiStatusError ? error.status : 0;
  // The Node has changed or gone, which its watch is about to tell.
  if (status === 409 || status === 404) return;
  hub.problems.report({
    code: REFUSED,
    message: `this hub cannot tell the controller which etcd it uses, which holds up changes of its pool: ${messageOf(error)}`,
    hint: `let the node write the annotation ${ACKNOWLEDGEMENT_ANNOTATION} on its own Node; the hub keeps trying`,
    waiting: error instanceof LinkError || status === 0 || status === 429 || status >= 500,
  });
}
