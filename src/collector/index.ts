/** `edgehub collector`: takes the hubs' reports, and serves the view of the fleet. */
export { isLoopback } from "./access.js";
export { collectorFlags } from "./flags.js";
export type { FleetEvent, GroupList, NodeList, OutageList, PodList, WorkloadList } from "./fleet.js";
export type { Group } from "./groups.js";
export type { NodeView, PodCounts } from "./record.js";
export { runCollector } from "./run-collector.js";
