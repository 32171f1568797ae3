/** The limits on what clients send and hold. docs/limits.md states each, and a test holds it to this table. */
import { Emitter } from "../../base/index.js";
import { failure, StatusError } from "../../kube/index.js";

const KIB = 1024;

export const LIMITS = {
  /** The API server's own. */
  bodyBytes: 3 * KIB * KIB,
  /** Holds any one object. More is the list that deleting a collection gives back. */
  writeAnswerBytes: 8 * KIB * KIB,
  /** With the URL. A token that names 200 groups fits twice, and Node's HTTP/2 sends no more than 64 KiB. */
  headerBytes: 32 * KIB,
  /** An impersonated user has a line for each group. */
  headerLines: 1_000,
  /** Of the JSON bodies that the hub reads itself. Kubelet's deepest has about a dozen levels. */
  nesting: 100,
  /** No Kubernetes client pipelines at all. */
  pipelined: 16,
  /** On one port, with a request whose sender is being identified, and with none. */
  strangers: { asking: 4_096, silent: 1_024 },
  /** Kubelet has one for each ConfigMap and Secret of each pod. */
  kubeletConnections: 16_384,
  /** Each is a connection, since clients speak HTTP/1.1 here. The largest operators watch several hundred kinds. */
  watches: { each: 1_024, all: 2_048 },
  /** Watched views. They outlast their watchers by 30 s, so watches alone do not bound them. */
  mirrors: { each: 1_024, all: 2_048 },
  /** Under way at once, watches aside. The API server itself takes 400 reads from a whole cluster. */
  requests: { each: 512, all: 1_024 },
  connections: { each: 1_536, all: 3_072 },
  /** Answers of which the client takes nothing. Each can hold a megabyte in buffers. */
  unread: 32,
} as const;

/** Names a limit in `edgehub_limit_hits_total`. */
export type LimitName =
  | "body"
  | "headers"
  | "nesting"
  | "pipelined"
  | "strangers"
  | "watches"
  | "mirrors"
  | "requests"
  | "connections"
  | "unread"
  | "memory";

/** For the metrics and the log. Limits are met in every corner of a request, and a process has one hub. */
export const limitHit = new Emitter<[LimitName]>();

/** Thrown past a limit. Its message names the limit and the cure. */
export class LimitError extends StatusError {
  constructor(limit: LimitName, code: 413 | 429 | 431, message: string) {
    super(failure(code, message));
    limitHit.emit(limit);
  }
}

export function headersTooLarge(): LimitError {
  const limit = `${LIMITS.headerBytes} bytes in ${LIMITS.headerLines} lines`;
  return new LimitError("headers", 431, `the URL and headers are over Edge Hub's limit of ${limit}`);
}
