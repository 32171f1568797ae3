/** The gRPC messages that hubs and the collector share. */
export { changesBetween, isEmpty, withChanges } from "./changes.js";
export {
  type CloudState,
  COLLECTOR_PORTS,
  type Difference,
  HEARTBEAT_MS,
  hasEnded,
  type NodeState,
  type Pod,
  type Problem,
  REPORT_LIMITS,
  type Reply,
  type Report,
  type RequestKind,
  type Resources,
  type RuntimeState,
  SECTIONS,
  SILENCE_MS,
  type Status,
} from "./messages.js";
export type {
  FleetEvent,
  Group,
  GroupList,
  NodeList,
  NodeView,
  Outage,
  OutageList,
  PlacedPod,
  PodCounts,
  PodList,
  Workload,
  WorkloadList,
} from "./responses.js";
export { fleetService, methodOf, protoPath, reportingService } from "./services.js";
