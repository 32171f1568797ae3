/** The API server's errors about Leases, in its words, because clients show them and sometimes match on them. */
import { failure, groupResource, objectFailure, type StatusCause, StatusError } from "../../kube/index.js";
import { LEASES } from "../scope.js";

const { group, resource } = LEASES;
/** Bounds an error's size, as one body can have thousands of bad labels. */
const MAX_CAUSES = 32;
const MAX_QUOTED_LENGTH = 300;

export const MODIFIED = "the object has been modified; please apply your changes to the latest version and try again";

function describe(name: string): string {
  return groupResource(LEASES) + (name && ` ${JSON.stringify(name)}`);
}

export function notFound(name: string): StatusError {
  return new StatusError(objectFailure(404, LEASES, name));
}

export function alreadyExists(name: string): StatusError {
  return new StatusError(objectFailure(409, LEASES, name));
}

export function noSuchPath(): StatusError {
  return new StatusError(failure(404, "the server could not find the requested resource"));
}

export function methodNotAllowed(): StatusError {
  return new StatusError(failure(405, "the server does not allow this method on the requested resource"));
}

/** The API server answers some bad requests with a 500 that has no reason. */
export function unclassified(message: string): StatusError {
  return new StatusError({ ...failure(500, message), reason: "" });
}

export function forbidden(name: string, why: string): StatusError {
  const status = failure(403, `${describe(name)} is forbidden: ${why}`);
  return new StatusError({ ...status, details: { name, group, kind: resource } });
}

export function conflict(name: string, why: string, kind = resource): StatusError {
  const status = failure(409, `Operation cannot be fulfilled on ${kind}.${group} ${JSON.stringify(name)}: ${why}`);
  return new StatusError({ ...status, reason: "Conflict", details: { name, group, kind } });
}

/** client-go lists again from the start when it sees this cause. */
export function versionTooLarge(asked: string, current: string): StatusError {
  const status = failure(504, `Timeout: Too large resource version: ${asked}, current: ${current}`);
  const causes = [{ reason: "ResourceVersionTooLarge", message: "Too large resource version" }];
  return new StatusError({ ...status, details: { name: "", kind: "", causes } });
}

export function invalidValue(field: string, value: unknown, why: string): StatusCause {
  const quoted = JSON.stringify(value ?? null).slice(0, MAX_QUOTED_LENGTH);
  return { reason: "FieldValueInvalid", message: `Invalid value: ${quoted}: ${why}`, field };
}

export function unsupportedValue(field: string, value: string, supported: readonly string[]): StatusCause {
  const [quoted, ...others] = [value.slice(0, MAX_QUOTED_LENGTH), ...supported].map((each) => JSON.stringify(each));
  const message = `Unsupported value: ${quoted}: supported values: ${others.join(", ")}`;
  return { reason: "FieldValueNotSupported", message, field };
}

export function forbiddenValue(field: string, why: string): StatusCause {
  return { reason: "FieldValueForbidden", message: `Forbidden: ${why}`, field };
}

export function tooLong(field: string, bytes: number): StatusCause {
  return { reason: "FieldValueTooLong", message: `Too long: may not be more than ${bytes} bytes`, field };
}

/** Throws a 422 if there is any cause. `kind` is `Lease`, or that of a request's options. */
export function checkValid(kind: string, name: string, all: StatusCause[]): void {
  if (all.length === 0) return;
  const causes = all.slice(0, MAX_CAUSES);
  const texts = causes.map(({ field, message }) => `${field}: ${message}`).join(", ");
  const details = { name, group: kind.endsWith("Options") ? "meta.k8s.io" : group, kind, causes };
  const what = `${kind}.${details.group} ${JSON.stringify(name)}`;
  throw new StatusError({
    ...failure(422, `${what} is invalid: ${causes.length > 1 ? `[${texts}]` : texts}`),
    details,
  });
}
