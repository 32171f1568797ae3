
export { changesBetween, isEmpty, withChanges } from "./changes.js";
export { COLLECTOR_PORTS, type CloudState, type Difference, HEARTBEAT_MS, MOST, type NodeState, type Pod, type Problem, type Reply, type Report, type RequestKind, type Resources, type RuntimeState, SECTIONS, SILENCE_MS, type Status, hasEnded } from "./messages.js";
export { fleetService, methodOf, protoPath, reportingService, runtimeService } from "./services.js";
