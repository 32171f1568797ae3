import { status } from "@grpc/grpc-js";

const CODES = {
  invalid: [400, status.INVALID_ARGUMENT],
  unauthenticated: [401, status.UNAUTHENTICATED],
  forbidden: [403, status.PERMISSION_DENIED],
  notFound: [404, status.NOT_FOUND],
  conflict: [409, status.FAILED_PRECONDITION],
  expired: [410, status.OUT_OF_RANGE],
  exhausted: [429, status.RESOURCE_EXHAUSTED],
  unavailable: [503, status.UNAVAILABLE],
  timeout: [504, status.DEADLINE_EXCEEDED],
} as const;

/** A failed request, with both its HTTP status and its gRPC code. */
export class RequestError extends Error {
  readonly httpStatus: number;
  /** The gRPC library reads the property of this name. */
  readonly code: status;

  constructor(kind: keyof typeof CODES, message: string) {
    super(message);
    [this.httpStatus, this.code] = CODES[kind];
  }
}
