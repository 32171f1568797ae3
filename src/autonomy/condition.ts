/** The `Autonomy` condition, and the patches that carry it. */
import { CONDITION_TYPE, type ConditionStatus, REASONS } from "./names.js";
import type { ReadinessIssue } from "./readiness-issues.js";
import type { AutonomySpec } from "./spec.js";

/** The condition as the Node object has it. */
export interface ObservedCondition {
  status: string;
  reason: string;
  message: string;
}

export interface DesiredCondition extends ObservedCondition {
  status: ConditionStatus;
}

/** The message is short because every watcher of Nodes receives it. The hub's status lists all issues. */
const MAX_LISTED_ISSUES = 3;
const MAX_MESSAGE_LENGTH = 400;
const ORDER_DIRECTIVE = "$setElementOrder/conditions";

/** Returns undefined while an issue is in its grace period, which leaves the condition unchanged. */
export function desiredCondition(autonomySpec: AutonomySpec, issues: ReadinessIssue[]): DesiredCondition | undefined {
  const condition = (status: ConditionStatus, message: string): DesiredCondition => ({
    status,
    reason: REASONS[status],
    message,
  });
  if (autonomySpec.kind === "off") return condition("False", autonomySpec.problem ?? "");
  const blocking = summaryOf(issues, "blocking");
  if (blocking) return condition("Unknown", blocking);
  if (issues.some(({ severity }) => severity === "pending")) return undefined;
  const unchecked = summaryOf(issues, "unchecked");
  return condition("True", unchecked && `not checked: ${unchecked}`);
}

function summaryOf(issues: ReadinessIssue[], wanted: ReadinessIssue["severity"]): string {
  const messages = [...new Set(issues.filter(({ severity }) => severity === wanted).map(({ message }) => message))];
  const listed = messages.slice(0, MAX_LISTED_ISSUES).join("; ").slice(0, MAX_MESSAGE_LENGTH);
  return messages.length > MAX_LISTED_ISSUES ? `${listed}; and more` : listed;
}

export function isSameCondition(desired: DesiredCondition, observed: ObservedCondition | undefined): boolean {
  return (
    desired.status === observed?.status && desired.reason === observed.reason && desired.message === observed.message
  );
}

/** The condition as an item of a strategic merge patch. `lastTransitionTime` is sent only if the status changes. */
export function patchItem(
  desired: DesiredCondition,
  observed: ObservedCondition | undefined,
  since: Date,
  now: Date,
): object {
  const inSeconds = (time: Date): string => time.toISOString().replace(/\.\d+Z$/, "Z");
  return {
    type: CONDITION_TYPE,
    ...desired,
    lastHeartbeatTime: inSeconds(now),
    ...(desired.status !== observed?.status && { lastTransitionTime: inSeconds(since) }),
  };
}

type AnyCondition = { type?: unknown } | null;

/**
 * Adds `item` to the conditions in kubelet's status patch, and to their declared order, which the API server checks.
 * Returns undefined if the body is not a status patch, or if it has no conditions and `force` is false.
 */
export function withCondition(body: Buffer, item: object, force: boolean): Buffer | undefined {
  const patch = readPatch(body);
  if (!patch || (!force && patch.status.conditions === undefined)) return undefined;
  const { conditions = [], [ORDER_DIRECTIVE]: declared } = patch.status;
  if (!Array.isArray(conditions) || (declared !== undefined && !Array.isArray(declared))) return undefined;
  const isOurs = (each: AnyCondition): boolean => each?.type === CONDITION_TYPE;
  // Ours goes first, because some scripts assume that a Node's last condition is Ready.
  const items: AnyCondition[] = [item, ...conditions.filter((each) => !isOurs(each))];
  const order: AnyCondition[] | undefined = declared && [
    { type: CONDITION_TYPE },
    ...declared.filter((each) => !isOurs(each)),
  ];
  const status = { ...patch.status, conditions: items, [ORDER_DIRECTIVE]: order };
  return Buffer.from(JSON.stringify({ ...patch, status }));
}

function readPatch(body: Buffer): { status: Record<string, unknown> } | undefined {
  let isExact = true;
  try {
    const patch = JSON.parse(body.toString(), (_, value) => {
      if (typeof value === "number" && !Number.isSafeInteger(value)) isExact = false;
      return value;
    });
    const { status } = patch;
    return isExact && status && typeof status === "object" && !Array.isArray(status) ? patch : undefined;
  } catch {
    return undefined;
  }
}
