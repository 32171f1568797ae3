/** The columns that kubectl prints for a pod, as the API server fills them. */
import { ageOf, column } from "../../kube/index.js";
import { AGE, NAME, NONE, type Table, WIDE } from "./tables.js";
import { type ContainerState, type ContainerStatus, hasEnded, type Pod } from "./types.js";

export const POD_TABLE: Table<Pod> = {
  columns: [
    NAME,
    column("Ready", "How many of its containers are ready."),
    column("Status", "One word for the state of its containers."),
    column("Restarts", "How often its containers were restarted, and when last."),
    AGE,
    column("IP", "Its first address.", WIDE),
    column("Node", "The node that runs it.", WIDE),
    column("Nominated Node", "The node that the scheduler has in mind for it.", WIDE),
    column("Readiness Gates", "How many of its readiness gates are passed.", WIDE),
  ],
  cells(pod) {
    const { metadata, spec, status } = pod;
    const { ready, word, counted } = summaryOf(pod);
    const gates = spec.readinessGates ?? [];
    const passed = gates.filter(({ conditionType }) => isTrue(pod, conditionType));
    return [
      metadata.name,
      `${ready}/${spec.containers.length + sidecarsOf(pod).length}`,
      word,
      restartsOf(counted),
      ageOf(metadata.creationTimestamp),
      status.podIPs?.[0]?.ip || NONE,
      spec.nodeName || NONE,
      status.nominatedNodeName || NONE,
      gates.length > 0 ? `${passed.length}/${gates.length}` : NONE,
    ];
  },
};

/** The init containers that keep running. */
export function sidecarsOf({ spec }: Pod): string[] {
  return spec.initContainers?.flatMap(({ name, restartPolicy }) => (restartPolicy === "Always" ? name : [])) ?? [];
}

/** `word` is the column Status, and `counted` the containers whose restarts count. */
export function summaryOf(pod: Pod): { ready: number; word: string; counted: ContainerStatus[] } {
  const { metadata, spec, status } = pod;
  const [inits, mains, sidecars] = [
    status.initContainerStatuses ?? [],
    status.containerStatuses ?? [],
    sidecarsOf(pod),
  ];
  const isStartedSidecar = ({ name, started }: ContainerStatus): boolean => sidecars.includes(name) && started === true;
  const awaited = inits.findIndex((each) => Number(each.state?.terminated?.exitCode) !== 0 && !isStartedSidecar(each));
  const reached = awaited < 0 ? inits : inits.slice(0, awaited + 1);
  let ready = reached.filter((each) => isStartedSidecar(each) && each.ready).length;
  let word = status.reason || status.phase || "";
  let counted = reached;
  if (awaited >= 0) {
    const reason = reasonOf(inits[awaited]?.state);
    word = `Init:${reason && reason !== "PodInitializing" ? reason : `${awaited}/${spec.initContainers?.length}`}`;
  }
  if (awaited < 0 || isTrue(pod, "Initialized")) {
    counted = [...reached.filter(({ name }) => sidecars.includes(name)), ...mains];
    const running = mains.filter((each) => each.ready && each.state?.running).length;
    ready += running;
    word = mains.map(({ state }) => reasonOf(state)).find(Boolean) ?? word;
    if (word === "Completed" && running > 0) word = isTrue(pod, "Ready") ? "Running" : "NotReady";
  }
  if (metadata.deletionTimestamp && status.reason === "NodeLost") word = "Unknown";
  else if (metadata.deletionTimestamp && !hasEnded(status)) word = "Terminating";
  return { ready, word, counted };
}

function reasonOf({ waiting, terminated }: ContainerState = {}): string {
  if (!terminated) return waiting?.reason ?? "";
  return terminated.reason || (terminated.signal ? `Signal:${terminated.signal}` : `ExitCode:${terminated.exitCode}`);
}

function restartsOf(containers: ContainerStatus[]): string {
  const count = containers.reduce((sum, { restartCount }) => sum + Number(restartCount), 0);
  const last = containers
    .flatMap(({ lastState }) => lastState?.terminated?.finishedAt ?? [])
    .sort()
    .at(-1);
  return count > 0 && last ? `${count} (${ageOf(last)} ago)` : String(count);
}

function isTrue({ status }: Pod, condition: string): boolean {
  return status.conditions?.find(({ type }) => type === condition)?.status === "True";
}
