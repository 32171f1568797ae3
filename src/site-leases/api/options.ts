/** Reads and checks the options of a write, from its parameters or, for a delete, from its body. */
import {
  asObject,
  editable,
  flagOf,
  openEnvelope,
  type ResourceRequest,
  type StatusCause,
  StatusError,
  valueAt,
  valuesAt,
  WireError,
} from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { Write } from "../../proxy/index.js";
import { checkValid, forbiddenValue, invalidValue, tooLong, unclassified, unsupportedValue } from "./errors.js";
import type { LeaseFormats } from "./formats.js";

const VALIDATIONS = ["", "Ignore", "Strict", "Warn"];
const POLICIES = ["Foreground", "Background", "Orphan"];
const MAX_MANAGER_BYTES = 128;
/** Each warning is a header, and a client accepts only so many bytes of those. */
const WARNINGS = { count: 16, length: 200 };
const KINDS: Record<string, string> = { create: "CreateOptions", update: "UpdateOptions", patch: "PatchOptions" };

export interface WriteOptions {
  isDryRun: boolean;
  /** Gives the warnings for the members that a Lease does not have, or fails with `code` if the client is strict. */
  warningsFor(unknown: string[], code: 400 | 422): string[];
}

export interface DeleteOptions {
  isDryRun: boolean;
  preconditions: { uid?: string | undefined; resourceVersion?: string | undefined };
}

interface SentDeleteOptions extends Pick<DeleteOptions, "preconditions"> {
  dryRun: string[];
  propagationPolicy: string | undefined;
  orphanDependents: boolean | undefined;
}

export function writeOptionsOf({ verb, params }: ResourceRequest): WriteOptions {
  const [validation, manager] = [params.get("fieldValidation") ?? "", params.get("fieldManager") ?? ""];
  const causes = faultsOfDryRun(params.getAll("dryRun"));
  if (!VALIDATIONS.includes(validation)) causes.push(unsupportedValue("fieldValidation", validation, VALIDATIONS));
  if (Buffer.byteLength(manager) > MAX_MANAGER_BYTES) causes.push(tooLong("fieldManager", MAX_MANAGER_BYTES));
  if (/\p{C}/u.test(manager)) causes.push(invalidValue("fieldManager", manager, "must be printable"));
  if (verb === "patch" && params.has("force"))
    causes.push(forbiddenValue("force", "may not be specified for non-apply patch"));
  checkValid(KINDS[verb] ?? "", "", causes);
  return {
    isDryRun: params.has("dryRun"),
    warningsFor(unknown, code) {
      const texts = unknown.slice(0, WARNINGS.count).map((path) => `unknown field "${path.slice(0, WARNINGS.length)}"`);
      if (validation === "Strict" && texts.length > 0) refuse(code, `strict decoding error: ${texts.join(", ")}`);
      return validation === "Ignore" ? [] : texts;
    },
  };
}

export async function deleteOptionsOf(write: Write, formats: LeaseFormats): Promise<DeleteOptions> {
  const sent =
    write.body.length > 0 ? await inBody(write, formats).catch(asServerDoes) : inParams(write.request.params);
  const { dryRun, propagationPolicy: policy, orphanDependents, preconditions } = sent;
  const causes = faultsOfDryRun(dryRun);
  if (policy !== undefined && orphanDependents !== undefined)
    causes.push(
      invalidValue("propagationPolicy", policy, "orphanDependents and deletionPropagation cannot be both set"),
    );
  if (policy !== undefined && !POLICIES.includes(policy))
    causes.push(unsupportedValue("propagationPolicy", policy, POLICIES));
  checkValid("DeleteOptions", "", causes);
  return { isDryRun: dryRun.length > 0, preconditions };
}

function asServerDoes(error: unknown): never {
  throw error instanceof StatusError && error.status.code === 400 ? unclassified(error.message) : error;
}

function faultsOfDryRun(values: string[]): StatusCause[] {
  return values.filter((value) => value !== "All").map((value) => unsupportedValue("dryRun", value, ["All"]));
}

function inParams(params: URLSearchParams): SentDeleteOptions {
  if (!/^[+-]?\d+$/.test(params.get("gracePeriodSeconds") ?? "0")) refuse(400, "gracePeriodSeconds must be a number");
  return {
    dryRun: params.getAll("dryRun"),
    propagationPolicy: params.get("propagationPolicy") ?? undefined,
    orphanDependents: params.has("orphanDependents") ? flagOf(params, "orphanDependents") : undefined,
    preconditions: { uid: params.get("uid") ?? undefined, resourceVersion: params.get("resourceVersion") ?? undefined },
  };
}

async function inBody(write: Write, formats: LeaseFormats): Promise<SentDeleteOptions> {
  const encoding = formats.encodingOfBody(write);
  const sent = encoding === "protobuf" ? fromProtobuf(write.body) : await formats.readText(write.body, encoding);
  const malformed = (): never => refuse(400, "the body is not a DeleteOptions");
  const optional = <Value>(value: unknown, type: string): Value | undefined =>
    value === undefined || value === null ? undefined : typeof value === type ? (value as Value) : malformed();
  if ((sent.kind || "DeleteOptions") !== "DeleteOptions" || !Array.isArray(sent.dryRun ?? [])) malformed();
  optional(sent.gracePeriodSeconds, "number");
  const { uid, resourceVersion } = asObject(optional(sent.preconditions, "object"));
  return {
    dryRun: [sent.dryRun ?? []].flat().map((value) => optional<string>(value, "string") ?? ""),
    propagationPolicy: optional(sent.propagationPolicy, "string"),
    orphanDependents: optional(sent.orphanDependents, "boolean"),
    preconditions: { uid: optional(uid, "string"), resourceVersion: optional(resourceVersion, "string") },
  };
}

/** The numbers are those of `DeleteOptions` and `Preconditions` in k8s.io/apimachinery. */
function fromProtobuf(body: Buffer): Record<string, unknown> {
  try {
    const { kind, raw } = openEnvelope(body);
    const texts = (message: Buffer, number: number): string[] => valuesAt(message, number).map(String);
    const preconditions = valueAt(raw, 2);
    return {
      kind,
      preconditions: { uid: texts(preconditions, 1).at(-1), resourceVersion: texts(preconditions, 2).at(-1) },
      orphanDependents: editable(raw, "protobuf").boolean(["orphanDependents", 3]),
      propagationPolicy: texts(raw, 4).at(-1),
      dryRun: texts(raw, 5),
    };
  } catch (error) {
    if (!(error instanceof WireError)) throw error;
    return refuse(400, "the body is not a DeleteOptions in protobuf");
  }
}
