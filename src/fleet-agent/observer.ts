import type { Link } from "../cloud/index.js";
import {
  hasEnded,
  MAX,
  type NodeState,
  type Pod,
  type Problem,
  type RuntimeState,
  type Status,
} from "../fleet-api/index.js";
import type { PodFacts } from "./facts.js";
import { cloudStateOf } from "./link-history.js";
import type { ResourceGauge } from "./resources.js";

type OwnProblem = Omit<Problem, "warning"> & { waiting?: boolean; blocking?: boolean };

/** The sections of the hub's own status that the fleet passes on. */
export interface OwnStatus {
  version: string;
  problems: OwnProblem[];
  autonomy?: { enabled: boolean; ready: boolean; problems: OwnProblem[] };
  pool?: { name: string; role: string; leader?: string };
  runtime?: RuntimeState;
}

export interface ObserverOptions {
  status(): OwnStatus;
  cacheTotals(): Status["cache"];
  cloud: { readonly link: Link };
  node: { read(): Promise<Status["node"][] | undefined> };
  pods: { read(): Promise<PodFacts[] | undefined> };
  history: Status["history"];
  gauge: ResourceGauge;
  /** From `--nodepool-name`, which a hub may have without a coordinator. */
  poolName: string;
}

/** `prompt` leaves the figures that always drift as they were. `fresh` measures them anew. */
export type Depth = "prompt" | "whole" | "fresh";

/** The one problem that is not passed on: it is over by the time that the collector could hear of it. */
export const UNREACHABLE = "collector-unreachable";

const POOL_LABELS = ["apps.openyurt.io/nodepool", "openyurt.io/nodepool"];
const NO_NODE: Status["node"] = { labels: {}, kubeletVersion: "", ready: "" };
const UNCHECKED: RuntimeState = { state: "unchecked", detail: "", differences: [] };

/** Gives the node's present state, within the bounds that the collector accepts. It costs the link nothing. */
export function observer(options: ObserverOptions): (depth: Depth) => Promise<NodeState> {
  let drifting: Pick<Status, "cache" | "resources"> | undefined;
  let lastKnown: PodFacts[] = [];
  return async (depth) => {
    const [[node = NO_NODE] = [], pods] = await Promise.all([options.node.read(), options.pods.read()]);
    const { version, pool, autonomy, runtime = UNCHECKED, ...own } = options.status();
    if (!drifting || depth !== "prompt") {
      const { views, objects, bytes } = options.cacheTotals();
      drifting = { cache: { views, objects, bytes }, resources: options.gauge.read(depth === "fresh") };
    }
    const poolName = pool?.name || options.poolName || POOL_LABELS.map((key) => node.labels[key]).find(Boolean);
    const problems = trimmed(own.problems.filter(({ code }) => code !== UNREACHABLE));
    const status: Status = {
      hub: { version, problems, podsKnown: pods !== undefined },
      node,
      cloud: cloudStateOf(options.cloud.link),
      pool: { name: poolName?.slice(0, MAX.nameLength) ?? "", role: pool?.role ?? "", leader: pool?.leader ?? "" },
      autonomy: {
        enabled: autonomy?.enabled ?? false,
        ready: autonomy?.ready ?? false,
        problems: trimmed(autonomy?.problems ?? []),
      },
      runtime,
      history: { changes: options.history.changes },
      ...drifting,
    };
    lastKnown = pods ?? lastKnown;
    return { status, pods: bounded(lastKnown.map(({ pod }) => asItRuns(pod, runtime))) };
  };
}

function trimmed(problems: OwnProblem[]): Problem[] {
  return problems.slice(0, MAX.entries).map(({ code, message, cure, waiting, blocking }) => ({
    code,
    warning: waiting === true || blocking === false,
    message: message.slice(0, MAX.textLength),
    cure: cure.slice(0, MAX.textLength),
  }));
}

/** The cached status is only as new as kubelet's last word to the cloud. The runtime knows better. */
function asItRuns(pod: Pod, { differences }: RuntimeState): Pod {
  const isDown = differences.some(
    (it) => it.kind !== "unexpected" && it.pod === pod.name && it.namespace === pod.namespace,
  );
  return isDown && pod.ready ? { ...pod, ready: false } : pod;
}

/** Of too many pods, those that have finished are left out first. */
function bounded(pods: Pod[]): Pod[] {
  if (pods.length <= MAX.pods) return pods;
  return pods.toSorted((a, b) => Number(hasEnded(a)) - Number(hasEnded(b))).slice(0, MAX.pods);
}
