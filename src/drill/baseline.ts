/** The node's pods as they were when the drill began, and which of them it restarts. */

import { readFile } from "node:fs/promises";
import type { Api } from "../cache/index.js";
import type { Sandbox } from "../container-runtime/index.js";
import { queryPath } from "../kube/index.js";
import { podsQuery } from "../node/index.js";
import { ETCD_POD_LABELS } from "../pool-api/index.js";
import { type Condition, getNode, type PodJson, type PodStatus, readyCondition } from "./objects.js";

export interface BaselinePod {
  namespace: string;
  name: string;
  uid: string;
  serviceAccount: string;
  /** Kubelet reads this status for the whole drill, so each of its patches is the difference from it. */
  status: PodStatus;
  /** Why the drill does not judge it. */
  skipped?: string | undefined;
  /** Why `--restart-pods` leaves it running. */
  spared?: string | undefined;
  /** It must come back with new containers. */
  isRestarted: boolean;
  /** Its sandboxes that are still to be stopped. */
  sandboxIds: string[];
  /** When they had stopped, in ms since 1970. */
  stoppedAt?: number;
  /** An image that it pulled during the drill, from a registry that an outage would cut off. */
  pulled?: string;
}

export interface Baseline {
  bootId: string;
  pods: BaselinePod[];
  /** The Node's conditions, as kubelet reads them. */
  conditions: Condition[];
}

export interface BaselineOptions {
  nodeName: string;
  isInPool: boolean;
  /** Undefined without `--restart-pods`. */
  sandboxes: Sandbox[] | undefined;
}

/** A static pod's sandbox has the UID in this annotation of its mirror pod. */
const MIRROR_ANNOTATION = "kubernetes.io/config.mirror";
/** Matches the image `registry.k8s.io/etcd:3.5` and the command `/usr/bin/etcd`, but not the flag `--etcd-servers`. */
const ETCD = /(^|[\s/])etcd([\s@]|:[^/\s]+(\s|$)|$)/;
/** Kubelet mounts these files into a container from its pod's folder. */
const OWN_POD = /\/pods\/([\w-]+)\/(?:etc-hosts \/etc\/hosts|containers\/\S+ \/dev\/termination-log) /;

export function readBootId(): Promise<string> {
  return readFile("/proc/sys/kernel/random/boot_id", "utf8").catch(() => "");
}

export async function takeBaseline(api: Api, options: BaselineOptions, signal: AbortSignal): Promise<Baseline> {
  const path = queryPath(podsQuery(options.nodeName));
  const [list, node, bootId, mounts] = await Promise.all([
    api({ verb: "get", resource: "pods", path }, signal) as Promise<{ items: PodJson[] }>,
    getNode(api, options.nodeName, signal),
    readBootId(),
    readFile("/proc/self/mountinfo", "utf8").catch(() => ""),
  ]);
  return { bootId, conditions: node.status?.conditions ?? [], pods: planPods(list.items, mounts, options) };
}

/** The UID of the pod in which a process runs, from its `mountinfo`. Undefined outside a pod. */
export function podUidIn(mounts: string): string | undefined {
  return OWN_POD.exec(mounts)?.[1];
}

/** `mounts` is the hub's own `mountinfo`. */
export function planPods(
  items: PodJson[],
  mounts: string,
  { isInPool, sandboxes }: Omit<BaselineOptions, "nodeName">,
): BaselinePod[] {
  const ownUid = podUidIn(mounts);
  return items
    .filter(({ status }) => status?.phase !== "Succeeded" && status?.phase !== "Failed")
    .map((pod): BaselinePod => {
      const { metadata, spec, status = {} } = pod;
      const { namespace, name, uid } = metadata;
      const runtimeUid = metadata.annotations?.[MIRROR_ANNOTATION] ?? uid;
      const skipped = whySkipped(pod);
      const spared = sandboxes && whySpared(pod, runtimeUid === ownUid, isInPool);
      const isRestarted = sandboxes !== undefined && !skipped && !spared;
      const running = isRestarted ? sandboxes.filter(({ podUid, isReady }) => podUid === runtimeUid && isReady) : [];
      return {
        namespace,
        name,
        uid,
        serviceAccount: spec.serviceAccountName ?? "",
        status,
        skipped,
        spared,
        isRestarted,
        sandboxIds: running.map(({ id }) => id),
      };
    });
}

function whySkipped({ metadata, status }: PodJson): string | undefined {
  if (metadata.deletionTimestamp) return "it was being deleted";
  return readyCondition(status)?.status === "True" ? undefined : "it was not ready before the drill";
}

function whySpared({ metadata, spec }: PodJson, isOwn: boolean, isInPool: boolean): string | undefined {
  if (isOwn) return "the hub runs in it";
  // It may be the next generation's, so it is spared on a node that has not joined the pool yet too.
  if (Object.entries(ETCD_POD_LABELS).every(([key, value]) => metadata.labels?.[key] === value))
    return "it is the pool's etcd";
  if (spec.restartPolicy === "Never") return "its restartPolicy is Never";
  const runsEtcd = spec.containers.some(({ image, command = [], args = [] }) =>
    ETCD.test([image, ...command, ...args].join(" ")),
  );
  return isInPool && runsEtcd ? "it may be the pool's etcd" : undefined;
}
