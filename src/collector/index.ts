/** `edgehub collector`: takes the hubs' reports, and serves the view of the fleet. */
export { isLoopback } from "./access.js";
export { collectorFlags } from "./flags.js";
export { runCollector } from "./run-collector.js";
