/** Reads what kubelet reports about a voter's pod. It keeps no log text, which would differ after each restart. */

interface ContainerState {
  running?: object;
  waiting?: { reason?: string; message?: string };
  terminated?: { message?: string };
}

export interface PodJson {
  metadata: { deletionTimestamp?: string };
  status?: {
    phase?: string;
    reason?: string;
    conditions?: { type: string; status: string }[];
    containerStatuses?: { state?: ContainerState; lastState?: ContainerState }[];
  };
}

export type PodCondition =
  | "ready"
  /** etcd runs, and has no quorum or is still starting. */
  | "running"
  | "pending"
  /** The pod will never run again. */
  | "ended"
  | "image-missing"
  | "image-without-etcd"
  | "port-taken"
  | "address-missing"
  | "crashing";

const IMAGE_REASONS = new Set(["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"]);
const CAUSES: [RegExp, PodCondition][] = [
  [/address already in use/, "port-taken"],
  [/cannot assign requested address/, "address-missing"],
  [/executable file.* not found|exec format error|flag provided but not defined/, "image-without-etcd"],
];

export function conditionOf({ metadata, status = {} }: PodJson): PodCondition {
  if (metadata.deletionTimestamp || status.phase === "Failed" || status.phase === "Succeeded") return "ended";
  if (status.conditions?.some((each) => each.type === "Ready" && each.status === "True")) return "ready";
  const { state = {}, lastState = {} } = status.containerStatuses?.[0] ?? {};
  if (state.running) return "running";
  const { reason = "", message = "" } = state.waiting ?? {};
  if (IMAGE_REASONS.has(reason)) return "image-missing";
  const text = `${message} ${(state.terminated ?? lastState.terminated)?.message ?? ""}`;
  const [, cause] = CAUSES.find(([pattern]) => pattern.test(text)) ?? [];
  return cause ?? (reason === "CrashLoopBackOff" ? "crashing" : "pending");
}
