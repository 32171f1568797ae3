const UNIT_MS: Record<string, number> = { ns: 1e-6, us: 1e-3, µs: 1e-3, μs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 3.6e6 };
/** The sticky flag keeps the match linear. Without it, a long run of digits is rescanned from each digit. */
const PART = /(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|μs|ms|s|m|h)/gy;

/** Parses a Go duration, such as `1h30m` or `-5s`, to milliseconds. */
export function parseDuration(text: string): number | undefined {
  const unsigned = text.replace(/^[-+]/, "");
  if (unsigned === "0") return 0;
  if (unsigned === "" || unsigned.replace(PART, "") !== "") return undefined;
  let total = 0;
  for (const [, amount, unit = ""] of unsigned.matchAll(PART)) total += Number(amount) * (UNIT_MS[unit] ?? 0);
  return text.startsWith("-") ? -total : total;
}
