/** The parts of a Table, which is what kubectl prints. */

export interface Column {
  name: string;
  type: string;
  format: string;
  description: string;
  /** kubectl shows a column of priority 1 only with `-o wide`. */
  priority: number;
}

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

export function column(name: string, description: string, priority = 0): Column {
  return { name, type: "string", format: name === "Name" ? "name" : "", description, priority };
}

/** The time since a timestamp, as in the column Age. */
export function ageOf(timestamp: string | null | undefined): string {
  return timestamp ? formatAge(Math.trunc((Date.now() - Date.parse(timestamp)) / 1000)) : "<unknown>";
}

function formatAge(seconds: number): string {
  // Two machines' clocks may differ by a second.
  if (!(seconds >= 0)) return seconds === -1 ? "0s" : "<invalid>";
  const [, major, minor] = AGE_UNITS.find(([limit]) => seconds < limit) ?? [Infinity, "y"];
  const rest = minor && Math.floor((seconds % SECONDS[major]) / SECONDS[minor]);
  return `${Math.floor(seconds / SECONDS[major])}${major}${rest ? `${rest}${minor}` : ""}`;
}
