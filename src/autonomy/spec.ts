import { parseDuration } from "../base/index.js";
import { ANNOTATIONS, EDGE_WORKER_LABEL } from "./names.js";

/** What the operator asked for. With no `seconds`, pods stay for ever. */
export type AutonomySpec = { kind: "off"; problem?: string } | { kind: "on"; seconds?: number };

type Texts = Readonly<Record<string, string | undefined>>;

/** Go refuses a duration that does not fit 64 bits of nanoseconds. */
const MAX_DURATION_MS = 2 ** 63 / 1e6;
/** An annotation may be 256 KB long, and the problem goes into every status of the Node. */
const MAX_QUOTE = 40;

/** A switch that is `"true"` wins over the duration. `problem` says why an annotation has no effect. */
export function autonomySpecOf(metadata: {
  annotations?: Texts | undefined;
  labels?: Texts | undefined;
}): AutonomySpec {
  const { annotations = {}, labels = {} } = metadata;
  if (labels[EDGE_WORKER_LABEL] === "false") return { kind: "off" };
  const switches = [ANNOTATIONS.autonomy, ANNOTATIONS.binding];
  if (switches.some((name) => annotations[name] === "true")) return { kind: "on" };

  const duration = annotations[ANNOTATIONS.duration];
  if (duration !== undefined) {
    const ms = parseDuration(duration);
    if (ms === undefined || Math.abs(ms) > MAX_DURATION_MS)
      return refused(ANNOTATIONS.duration, duration, 'a duration such as "90s", "5m" or "1h30m", or "0" for no limit');
    return ms > 0 ? { kind: "on", seconds: Math.ceil(ms / 1000) } : { kind: "on" };
  }
  for (const name of switches) {
    const value = annotations[name];
    if (value !== undefined && value !== "false") return refused(name, value, '"true" or "false"');
  }
  return { kind: "off" };
}

function refused(name: string, value: string, accepted: string): AutonomySpec {
  const quoted = JSON.stringify(value.length > MAX_QUOTE ? `${value.slice(0, MAX_QUOTE)}...` : value);
  return { kind: "off", problem: `the annotation ${name} is ${quoted}, and must be ${accepted}` };
}
