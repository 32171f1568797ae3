import { Memo } from "../base/index.js";

const names = new Memo<string>();

/** Longer than any real program's name, and short enough for a label. */
const MAX_NAME = 63;

/** The program that a User-Agent names, such as `kubelet`. Any client can send any name, so it grants no access. */
export function clientName(userAgent = ""): string {
  return names.get(userAgent, () => programIn(userAgent));
}

function programIn(userAgent: string): string {
  const program = userAgent.split("/", 1)[0] ?? "";
  return (
    program
      .slice(0, MAX_NAME)
      .toLowerCase()
      .replace(/[^a-z0-9._-]/g, "_") || "unknown"
  );
}
