export type Schema = typeof import("./readable.js") & typeof import("./merge.js");

/** Loads the schema on demand. It is large, and only offline writes, site Leases, the site API and one route of a hub need it. */
export async function loadSchema(): Promise<Schema> {
  return { ...(await import("./readable.js")), ...(await import("./merge.js")) };
}
