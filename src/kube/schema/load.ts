/** Loads the schema on demand. It is large, and only one route of a running hub needs it. */
export function loadSchema(): Promise<typeof import("./readable.js")> {
  return import("./readable.js");
}
