/** Formats text for a terminal. All untrusted text must pass through `safeText`. */
import { exactJson } from "./exact-json.js";

/** Control characters, line breaks, and the invisible marks that reorder or hide text. */
const UNSAFE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
/** Long enough for the user to find the text, and short enough for a one-line message. */
const MAX_QUOTED_LENGTH = 80;
const COLUMN_GAP = "  ";
const AGE_UNITS = [
  ["d", 86_400],
  ["h", 3_600],
  ["m", 60],
  ["s", 1],
] as const;
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** Uses JSON escapes, so that a JSON string still parses to the same value. */
function escaped(character: string): string {
  return character
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");
}

/** Escapes a value so that it cannot move the cursor, change colours or fake another line. */
export function safeText(value: unknown): string {
  return String(value ?? "").replace(UNSAFE, escaped);
}

/** Like `safeText`, but keeps line breaks. Use it only where those are trusted. */
export function safeLines(text: string): string {
  return text.split("\n").map(safeText).join("\n");
}

/** Indented JSON with a final line break. `JSON.stringify` alone keeps some control characters. */
export function safeJson(value: unknown): string {
  return `${safeLines(exactJson(value, 2))}\n`;
}

/** Aligns the columns, escapes every cell, and ends each row with a line break. */
export function table(rows: unknown[][], indent = ""): string {
  const cells = rows.map((row) => row.map(safeText));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const line = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(COLUMN_GAP);
  return cells.map((row) => `${(indent + line(row)).trimEnd()}\n`).join("");
}

/** Formats a duration in its two largest units: `42s`, `3m7s`, `5h`, `12d4h`. */
export function duration(ms: number): string {
  if (!Number.isFinite(ms)) return "unknown";
  let left = Math.max(0, Math.floor(ms / 1000));
  const parts = AGE_UNITS.map(([unit, seconds]) => {
    const amount = Math.floor(left / seconds);
    left -= amount * seconds;
    return amount > 0 ? `${amount}${unit}` : "";
  });
  const largest = parts.findIndex((part) => part !== "");
  return largest < 0 ? "0s" : parts.slice(largest, largest + 2).join("");
}

/** How long ago `time` was. */
export function age(time: Date | string | number | undefined, now = Date.now()): string {
  return duration(now - new Date(time ?? Number.NaN).getTime());
}

/** `512 B`, `1.5 KiB`, `240 MiB`. */
export function size(bytes: number): string {
  let [amount, unit] = [bytes, 0];
  for (; amount >= 1024 && unit < SIZE_UNITS.length - 1; unit++) amount /= 1024;
  return `${amount.toFixed(unit > 0 && amount < 10 ? 1 : 0)} ${SIZE_UNITS[unit]}`;
}

/** `1 view`, `2 views`. */
export function count(amount: number, noun: string, plural = `${noun}s`): string {
  return `${amount} ${amount === 1 ? noun : plural}`;
}

/** Quotes the start of a user's text, for a message about it. */
export function quoted(text: string): string {
  return JSON.stringify(text.slice(0, MAX_QUOTED_LENGTH));
}
