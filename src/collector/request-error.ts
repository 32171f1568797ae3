import { status } from "@grpc/grpc-js";

const CODES = {
  invalid: [400, status.INVALID_ARGUMENT],
  unauthenticated: [401, status.UNAUTHENTICATED],
  forbidden: [403, status.PERMISSION_DENIED],
  absent: [404, status.NOT_FOUND],
  conflict: [409, status.FAILED_PRECONDITION],
  expired: [410, status.OUT_OF_RANGE],
  excessive: [429, status.RESOURCE_EXHAUSTED],
  unavailable: [503, status.UNAVAILABLE],
  late: [504, status.DEADLINE_EXCEEDED],
} as const;

/** Why a caller does not get what it asked for, in terms of both HTTP and gRPC. */
export class RequestError extends Error {
  readonly httpStatus: number;
  /** gRPC reads it under this name. */
  readonly code: status;

  constructor(kind: keyof typeof CODES, message: string) {
    super(message);
    [this.httpStatus, this.code] = CODES[kind];
  }
}
