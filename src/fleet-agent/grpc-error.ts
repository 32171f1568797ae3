import type { ServiceError } from "@grpc/grpc-js";
import { REPORT_LIMITS } from "../fleet-api/index.js";

/** Extracts the cause from a gRPC error. gRPC adds timestamps and notes, which make every failure look new. */
export function causeIn({ details, message }: Pick<ServiceError, "details" | "message">): string {
  const cause = (details || message)
    .replace(/^No connection established\. Last error: (Error: )?/, "")
    .replace(/\.? Resolution note:.*$/s, "")
    .replace(/ \(\d{4}-\d\d-\d\dT[^)]*\)/, "")
    .replace(/^Deadline exceeded.*/s, "it did not answer in time");
  // OpenSSL's message is a line of its internals; its reason is the readable part.
  const reason = /SSL routines:[^:]*:([^:]+)/.exec(cause)?.[1];
  return (reason ? `TLS failed: ${reason}` : cause).trim().slice(0, REPORT_LIMITS.textLength / 2);
}
