import { type Difference, hasEnded } from "../fleet-api/index.js";
import type { PodFacts } from "./facts.js";

export interface RuntimeContainer {
  podUid: string;
  namespace: string;
  pod: string;
  name: string;
  state: "created" | "running" | "exited" | "unknown";
  /** From a manifest on the node, so the API need not know of it. */
  isStatic: boolean;
}

export interface Finding extends Omit<Difference, "since"> {
  /** It must have lasted this long to be worth telling. */
  graceMs: number;
}

/** Kubelet restarts a container, or corrects its status, within a second or two. */
const CONTRADICTION_GRACE_MS = 4_000;
/** Time to pull an image, or to stop a pod that was deleted by force. */
const TRANSITION_GRACE_MS = 60_000;

/** Where what runs is not what the cached pods ask for. */
export function findDifferences(pods: PodFacts[], containers: RuntimeContainer[]): Finding[] {
  const wanted = new Set(pods.map(({ runtimeUid }) => runtimeUid));
  const unexpected = containers
    .filter(({ state, isStatic, podUid }) => state === "running" && !isStatic && !wanted.has(podUid))
    .map(
      ({ namespace, pod, name }): Finding => ({
        kind: "unexpected",
        namespace,
        pod,
        container: name,
        message: `container ${name} of pod ${namespace}/${pod} runs, but the cache has no such pod`,
        graceMs: TRANSITION_GRACE_MS,
      }),
    );
  const ownOf = ({ runtimeUid }: PodFacts): RuntimeContainer[] => containers.filter((it) => it.podUid === runtimeUid);
  return [...pods.flatMap((facts) => (hasEnded(facts.pod) ? [] : lacking(facts, ownOf(facts)))), ...unexpected];
}

function lacking({ pod, containers, restarts }: PodFacts, own: RuntimeContainer[]): Finding[] {
  const isListed = (name: string): boolean => containers.some((container) => container.name === name);
  const isInitialising =
    pod.phase === "Pending" && own.some(({ name, state }) => state === "running" && !isListed(name));
  if (isInitialising) return [];
  return containers.flatMap(({ name, running }): Finding[] => {
    const states = own.filter((container) => container.name === name).map(({ state }) => state);
    const hasExited = states.includes("exited");
    if (states.includes("running") || (hasExited && !restarts)) return [];
    const what = hasExited ? "has stopped" : "has not been started";
    return [
      {
        kind: hasExited ? "stopped" : "missing",
        namespace: pod.namespace,
        pod: pod.name,
        container: name,
        message: `container ${name} of pod ${pod.namespace}/${pod.name} should run, but ${what}`,
        graceMs: running ? CONTRADICTION_GRACE_MS : TRANSITION_GRACE_MS,
      },
    ];
  });
}
