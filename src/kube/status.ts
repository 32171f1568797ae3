/** Builds the `Status` objects with which the Kubernetes API reports an error. */
import { groupResource } from "./request/request.js";

export interface Status {
  kind: "Status";
  apiVersion: "v1";
  metadata: object;
  status: "Failure" | "Success";
  message: string;
  reason: string;
  details?: { name: string; group?: string; kind: string; uid?: string; causes?: StatusCause[] };
  code: number;
}

export interface StatusCause {
  reason: string;
  message: string;
  field?: string;
}

const REASONS = {
  400: "BadRequest",
  401: "Unauthorized",
  403: "Forbidden",
  404: "NotFound",
  405: "MethodNotAllowed",
  406: "NotAcceptable",
  408: "Timeout",
  409: "AlreadyExists",
  410: "Expired",
  413: "RequestEntityTooLarge",
  415: "UnsupportedMediaType",
  421: "BadRequest",
  422: "Invalid",
  429: "TooManyRequests",
  // Kubernetes has no reason of its own for this one.
  431: "RequestEntityTooLarge",
  500: "InternalError",
  503: "ServiceUnavailable",
  504: "Timeout",
} as const;

export function failure(code: keyof typeof REASONS, message: string): Status {
  return { kind: "Status", apiVersion: "v1", metadata: {}, status: "Failure", message, reason: REASONS[code], code };
}

/** Uses the API server's wording, because clients show the text and sometimes match on it. */
export function objectFailure(
  code: 404 | 409,
  { group, resource }: { group: string; resource: string },
  name: string,
): Status {
  const what = `${groupResource({ group, resource })} ${JSON.stringify(name)}`;
  const status = failure(code, `${what} ${code === 404 ? "not found" : "already exists"}`);
  return { ...status, details: { name, ...(group && { group }), kind: resource } };
}

/** Thrown to end a request with this `Status`. */
export class StatusError extends Error {
  constructor(readonly status: Status) {
    super(status.message);
  }
}
