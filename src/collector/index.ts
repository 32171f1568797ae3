/** `edgehub collector` receives the hubs' reports, and serves the state of the fleet. */
export { isLoopback } from "./access.js";
export { collectorFlags } from "./flags.js";
export { runCollector } from "./run-collector.js";
