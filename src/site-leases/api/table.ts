/** The columns that kubectl prints for a Lease. */
import { asString } from "../../kube/index.js";
import type { Lease } from "../contract.js";

export const COLUMNS = [
  { name: "Name", type: "string", format: "name", description: "The Lease's name.", priority: 0 },
  { name: "Holder", type: "string", format: "", description: "Who holds the Lease.", priority: 0 },
  { name: "Age", type: "string", format: "", description: "The time since the site created it.", priority: 0 },
];

const SECONDS = { s: 1, m: 60, h: 3_600, d: 86_400, y: 365 * 86_400 };
type Unit = keyof typeof SECONDS;

/** The units of an age below each limit, as kubectl shows it. */
const AGE_UNITS: [limit: number, major: Unit, minor?: Unit][] = [
  [2 * SECONDS.m, "s"],
  [10 * SECONDS.m, "m", "s"],
  [3 * SECONDS.h, "m"],
  [8 * SECONDS.h, "h", "m"],
  [2 * SECONDS.d, "h"],
  [8 * SECONDS.d, "d", "h"],
  [2 * SECONDS.y, "d"],
  [8 * SECONDS.y, "y", "d"],
];

export function cellsOf({ metadata, spec }: Lease): string[] {
  const ageMs = Date.now() - Date.parse(asString(metadata.creationTimestamp));
  return [metadata.name, spec.holderIdentity ?? "", formatAge(Math.trunc(ageMs / 1000))];
}

export function formatAge(seconds: number): string {
  // Two machines' clocks may differ by a second.
  if (!(seconds >= 0)) return seconds === -1 ? "0s" : "<invalid>";
  const [, major, minor] = AGE_UNITS.find(([limit]) => seconds < limit) ?? [Infinity, "y"];
  const rest = minor && Math.floor((seconds % SECONDS[major]) / SECONDS[minor]);
  return `${Math.floor(seconds / SECONDS[major])}${major}${rest ? `${rest}${minor}` : ""}`;
}
