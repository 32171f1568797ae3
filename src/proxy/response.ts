import type { Readable } from "node:stream";
import type { Headers } from "../cloud/index.js";
import { type Item, type ListPosition, type Shell, codecFor, type Form, type Status } from "../kube/index.js";
import type { WatchStream } from "./reads/watch-stream.js";

export interface Origin {
  source: "cloud" | "cache" | "pool";
  /** Set when the answer may be out of date: when the cloud last vouched for it, in ms since 1970. */
  asOf?: number | undefined;
}

export const FROM_CLOUD: Origin = { source: "cloud" };

/** An answer as the cloud sent it, whole and perhaps compressed. */
export interface Wire {
  status: number;
  headers: Headers;
  chunks: Buffer[];
}

/** What a request is answered with. Objects stay objects until the last step, so that filters can see them. */
export type Answer = Origin &
  (
    | { is: "stream"; status: number; headers: Headers; body: Readable }
    | ({ is: "whole" } & Wire)
    /** `wire` is sent instead if no filter changes anything. */
    | { is: "object"; form: Form; shell: Shell; item: Item; wire?: Wire | undefined }
    | { is: "list"; form: Form; shell: Shell; position: ListPosition; items: readonly Item[]; wire?: Wire | undefined }
    | { is: "watch"; stream: WatchStream }
    /** A 101. `switchProtocols` sends it, with these headers added, and takes the connection over. */
    | { is: "upgrade"; switchProtocols(headers: Headers): Promise<void> | void }
  );

export function wholeAnswer({ source, asOf }: Origin, status: number, headers: Headers, body: Buffer): Answer {
  return { source, asOf, is: "whole", status, headers, chunks: [body] };
}

/** No `Retry-After`: client-go would wait and retry inside the call, and a blocked kubelet call delays pods. */
export function statusAnswer(status: Status, origin: Origin = { source: "cache" }, form: Form = "json"): Answer {
  const codec = codecFor(form);
  return wholeAnswer(origin, status.code, { "content-type": codec.contentType }, codec.writeStatus(status));
}

export function statusOf(answer: Answer): number {
  if (answer.is === "stream" || answer.is === "whole") return answer.status;
  if (answer.is === "upgrade") return 101;
  return answer.is === "watch" ? 200 : (answer.wire?.status ?? 200);
}
