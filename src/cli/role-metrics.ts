import type { Problems } from "../base/problems.js";
import type { Metrics } from "../proxy/metrics.js";
import { VERSION } from "./version.js";

/** The metrics that the hub, the controller and the collector all have. */
export function describeRole(metrics: Metrics, problems: Problems, role: "hub" | "controller" | "collector"): void {
  metrics.gauge("edgehub_build_info", `The ${role}'s version.`, () => [[{ version: VERSION }, 1]], ["version"]);
  metrics.gauge(
    "edgehub_problem",
    `A problem that the ${role === "hub" ? "status" : "log"} names.`,
    () => problems.list().map(({ code }) => [{ code }, 1]),
    ["code"],
  );
}
