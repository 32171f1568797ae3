import { parseDuration } from "../base/index.js";
import { ANNOTATIONS, EDGE_WORKER_LABEL } from "./names.js";

/** What the Node's annotations ask for. Without `seconds`, pods are never evicted. */
export type AutonomySpec = { kind: "off"; problem?: string } | { kind: "on"; seconds?: number };

type StringMap = Readonly<Record<string, string | undefined>>;

/** Go refuses a duration that does not fit 64 bits of nanoseconds. */
const MAX_DURATION_MS = 2 ** 63 / 1e6;
/** An annotation can be 256 KB long, and the message that quotes it goes into the Node's status. */
const MAX_QUOTED_LENGTH = 40;

/** A boolean annotation that is `"true"` overrides the duration. `problem` says why an annotation is ignored. */
export function autonomySpecOf(metadata: {
  annotations?: StringMap | undefined;
  labels?: StringMap | undefined;
}): AutonomySpec {
  const { annotations = {}, labels = {} } = metadata;
  if (labels[EDGE_WORKER_LABEL] === "false") return { kind: "off" };
  const switches = [ANNOTATIONS.autonomy, ANNOTATIONS.binding];
  if (switches.some((name) => annotations[name] === "true")) return { kind: "on" };

  const duration = annotations[ANNOTATIONS.duration];
  if (duration !== undefined) {
    const ms = parseDuration(duration);
    if (ms === undefined || Math.abs(ms) > MAX_DURATION_MS)
      return invalid(ANNOTATIONS.duration, duration, 'a duration such as "90s", "5m" or "1h30m", or "0" for no limit');
    return ms > 0 ? { kind: "on", seconds: Math.ceil(ms / 1000) } : { kind: "on" };
  }
  for (const name of switches) {
    const value = annotations[name];
    if (value !== undefined && value !== "false") return invalid(name, value, '"true" or "false"');
  }
  return { kind: "off" };
}

function invalid(name: string, value: string, accepted: string): AutonomySpec {
  const quoted = JSON.stringify(value.length > MAX_QUOTED_LENGTH ? `${value.slice(0, MAX_QUOTED_LENGTH)}...` : value);
  return { kind: "off", problem: `the annotation ${name} is ${quoted}, and must be ${accepted}` };
}
