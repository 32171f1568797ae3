/** The limits on what clients send and hold. A test checks that the docs state each of them. */
import { Emitter } from "../../base/index.js";
import { failure, StatusError } from "../../kube/index.js";

const KIB = 1024;

export const LIMITS = {
  /** This is the API server's own limit. */
  bodyBytes: 3 * KIB * KIB,
  /** This fits any single object. Only the list that a `deletecollection` returns is larger. */
  writeAnswerBytes: 8 * KIB * KIB,
  /** This includes the URL. A token that names 200 groups fits twice, and Node's HTTP/2 sends at most 64 KiB. */
  headerBytes: 32 * KIB,
  /** An impersonated user has a line for each group. */
  headerLines: 1_000,
  /** The depth of a JSON body that the hub parses. Kubelet's deepest has about a dozen levels. */
  nesting: 100,
  /** No Kubernetes client pipelines at all. */
  pipelined: 16,
  /** The unauthenticated connections of one port: with a request in progress, and with none. */
  unauthenticated: { pending: 4_096, idle: 1_024 },
  /** Kubelet has one for each ConfigMap and Secret of each pod. */
  kubeletConnections: 16_384,
  /** Each watch is a connection, since clients use HTTP/1.1 here. The largest operators watch several hundred kinds. */
  watches: { each: 1_024, all: 2_048 },
  /** Watched views. They outlast their watchers by 30 s, so watches alone do not bound them. */
  mirrors: { each: 1_024, all: 2_048 },
  /** Concurrent requests other than watches. The API server itself takes 400 reads from a whole cluster. */
  requests: { each: 512, all: 1_024 },
  connections: { each: 1_536, all: 3_072 },
  /** Responses that the client is not reading. Each can hold a megabyte in buffers. */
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

/**
 * Reports each hit to the metrics and the log. It is global, because limits apply in many places and a process has one
 * hub.
 */
export const limitHit = new Emitter<[LimitName]>();

/** Thrown when a limit is exceeded. Its message names the limit and what to do. */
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
