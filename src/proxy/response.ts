import type { Readable } from "node:stream";
import type { Origin } from "../cache/index.js";
import type { Headers } from "../cloud/index.js";
import {
  codecFor,
  type ListEnvelope,
  type ListPosition,
  type RawObject,
  type Representation,
  type Status,
} from "../kube/index.js";
import type { WatchStream } from "./reads/watch-stream.js";

/** A complete response as the cloud sent it, which may be compressed. */
export interface BufferedResponse {
  status: number;
  headers: Headers;
  chunks: Buffer[];
}

/** The response to a request. Objects are encoded only in the last step, so that transformers can see them. */
export type ProxyResponse = Origin & {
  /** Each becomes a `Warning` header. */
  warnings?: readonly string[] | undefined;
} & (
    | { kind: "stream"; status: number; headers: Headers; body: Readable }
    | ({ kind: "whole" } & BufferedResponse)
    /** `buffered` is sent as it is if no transformer changes anything. */
    | {
        kind: "object";
        representation: Representation;
        listEnvelope: ListEnvelope;
        item: RawObject;
        buffered?: BufferedResponse | undefined;
      }
    | {
        kind: "list";
        representation: Representation;
        listEnvelope: ListEnvelope;
        position: ListPosition;
        items: readonly RawObject[];
        buffered?: BufferedResponse | undefined;
      }
    | { kind: "watch"; stream: WatchStream }
    /** A 101. `switchProtocols` sends it, with these headers added, and takes the connection over. */
    | { kind: "upgrade"; switchProtocols(headers: Headers): Promise<void> | void }
  );

export function bufferedResponse(
  { source, asOf }: Origin,
  status: number,
  headers: Headers,
  body: Buffer,
): ProxyResponse {
  return { source, asOf, kind: "whole", status, headers, chunks: [body] };
}

/** No `Retry-After`: client-go would wait and retry inside the call, and a blocked kubelet call delays pods. */
export function statusResponse(
  status: Status,
  origin: Origin = { source: "cache" },
  representation: Representation = "json",
): ProxyResponse {
  const codec = codecFor(representation);
  return bufferedResponse(origin, status.code, { "content-type": codec.contentType }, codec.writeStatus(status));
}

export function statusOf(answer: ProxyResponse): number {
  if (answer.kind === "stream" || answer.kind === "whole") return answer.status;
  if (answer.kind === "upgrade") return 101;
  return answer.kind === "watch" ? 200 : (answer.buffered?.status ?? 200);
}
