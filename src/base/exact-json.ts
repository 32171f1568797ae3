import { randomUUID } from "node:crypto";

/** Like `JSON.stringify`, but it writes a `bigint` as a number. */
export function exactJson(value: unknown, indent?: number): string {
  try {
    return JSON.stringify(value, undefined, indent);
  } catch {
    // A replacer makes it several times slower, so it is used only when needed.
    const mark = randomUUID();
    const text = JSON.stringify(value, (_, each) => (typeof each === "bigint" ? `${mark}${each}` : each), indent);
    return text.replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
  }
}
