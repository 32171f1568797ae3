/** The `Autonomy` condition, and the patches that carry it. */
import { CONDITION_TYPE, type ConditionStatus, REASONS } from "./names.js";
import type { ReadinessIssue } from "./readiness-issues.js";
import type { AutonomySpec } from "./spec.js";

/** The condition as some Node has it. */
export interface Shown {
  status: string;
  reason: string;
  message: string;
}

export interface Verdict extends Shown {
  status: ConditionStatus;
}

/** Every watcher of Nodes in the cluster gets the message. The hub's status has the whole list. */
const MAX_NAMED = 3;
const MAX_MESSAGE = 400;
const ORDER = "$setElementOrder/conditions";

/** Nothing while it is too early to say, which leaves the condition as it is. */
export function verdictOn(autonomySpec: AutonomySpec, issues: ReadinessIssue[]): Verdict | undefined {
  const verdict = (status: ConditionStatus, message: string): Verdict => ({ status, reason: REASONS[status], message });
  if (autonomySpec.kind === "off") return verdict("False", autonomySpec.problem ?? "");
  const blocking = [...new Set(issues.filter(({ weight }) => weight === "blocks").map(({ message }) => message))];
  if (blocking.length === 0) return issues.some(({ weight }) => weight === "passing") ? undefined : verdict("True", "");
  const named = blocking.slice(0, MAX_NAMED).join("; ").slice(0, MAX_MESSAGE);
  return verdict("Unknown", blocking.length > MAX_NAMED ? `${named}; and more` : named);
}

export function agrees(verdict: Verdict, shown: Shown | undefined): boolean {
  return verdict.status === shown?.status && verdict.reason === shown.reason && verdict.message === shown.message;
}

/** The condition as an item of a strategic merge patch, which keeps the transition's time unless it names one. */
export function patchItem(verdict: Verdict, shown: Shown | undefined, since: Date, now: Date): object {
  const inSeconds = (time: Date): string => time.toISOString().replace(/\.\d+Z$/, "Z");
  return {
    type: CONDITION_TYPE,
    ...verdict,
    lastHeartbeatTime: inSeconds(now),
    ...(verdict.status !== shown?.status && { lastTransitionTime: inSeconds(since) }),
  };
}

type Typed = { type?: unknown } | null;

/**
 * Kubelet's status patch with `item` among its conditions. Nothing if it is no such patch, or if it has no
 * conditions and ours is not `urgent`. The server wants the items in the order that the patch declares.
 */
export function withCondition(body: Buffer, item: object, urgent: boolean): Buffer | undefined {
  const patch = readPatch(body);
  if (!patch || (!urgent && patch.status.conditions === undefined)) return undefined;
  const { conditions = [], [ORDER]: declared } = patch.status;
  if (!Array.isArray(conditions) || (declared !== undefined && !Array.isArray(declared))) return undefined;
  const isOurs = (each: Typed): boolean => each?.type === CONDITION_TYPE;
  // First, as scripts take a Node's last condition for Ready.
  const items: Typed[] = [item, ...conditions.filter((each) => !isOurs(each))];
  const order: Typed[] | undefined = declared && [
    { type: CONDITION_TYPE },
    ...declared.filter((each) => !isOurs(each)),
  ];
  const status = { ...patch.status, conditions: items, [ORDER]: order };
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
