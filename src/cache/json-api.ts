/** Single JSON requests with the program's own credentials. The cache keeps nothing of them. */
import { withinTime } from "../base/index.js";
import type { Cloud } from "../cloud/index.js";
import { JSON_TYPE } from "../kube/index.js";
import { decompressedStream, readAll } from "./source/responses.js";

/** The API server answered with a failure. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(`the API server answered ${status}: ${message}`);
  }
}

export function hasStatus(error: unknown, status: number): boolean {
  return error instanceof ApiError && error.status === status;
}

export interface Call {
  /** An array is sent as a JSON patch, and an object as a merge patch. */
  verb: "get" | "create" | "update" | "patch" | "delete";
  resource: string;
  path: string;
  body?: object;
  /** Names another kind of patch. */
  contentType?: string;
}

/** Resolves to the response's JSON. Rejects with an `ApiError`, a `LinkError` or the signal's reason. */
export type Api = (call: Call, signal: AbortSignal) => Promise<unknown>;

const METHODS = { get: "GET", create: "POST", update: "PUT", patch: "PATCH", delete: "DELETE" };
/** This is the longest that the API server waits for an admission webhook. */
const CALL_TIMEOUT_MS = 30_000;
const MAX_MESSAGE_LENGTH = 500;

export function apiOf(cloud: Pick<Cloud, "request">, userAgent: string, client: string): Api {
  return ({ verb, resource, path, body, contentType }, outer) =>
    withinTime(CALL_TIMEOUT_MS, outer, async (signal) => {
      const patchType = contentType ?? `application/${Array.isArray(body) ? "json" : "merge"}-patch+json`;
      const response = await cloud.request({
        credentialMode: "node",
        method: METHODS[verb],
        path,
        headers: {
          accept: JSON_TYPE,
          "accept-encoding": "gzip",
          "user-agent": userAgent,
          ...(body && { "content-type": verb === "patch" ? patchType : JSON_TYPE }),
        },
        body: body && Buffer.from(JSON.stringify(body)),
        signal,
        account: { client, resource, verb },
      });
      const text = (await readAll(decompressedStream(response))).toString();
      if (response.status >= 300) throw new ApiError(response.status, messageIn(text).slice(0, MAX_MESSAGE_LENGTH));
      return JSON.parse(text);
    });
}

function messageIn(text: string): string {
  try {
    return String(JSON.parse(text).message);
  } catch {
    return text;
  }
}
