/** Pure functions that decide a pod's tolerations. `Infinity` means no limit. */

export interface Toleration {
  key?: string;
  operator?: string;
  value?: string;
  effect?: string;
  tolerationSeconds?: number | undefined;
}

export interface Taint {
  key: string;
  value?: string | undefined;
  effect: string;
}

export interface PodTolerations {
  tolerations: Toleration[];
  /** The annotations that hold the pod's own seconds while they are extended. */
  originals: Record<string, string>;
}

/** The taints of an unreachable node, each with OpenYurt's annotation for the pod's original seconds. */
export const OUTAGE_TAINTS = new Map([
  ["node.kubernetes.io/not-ready", "apps.openyurt.io/original-not-ready-toleration-duration"],
  ["node.kubernetes.io/unreachable", "apps.openyurt.io/original-unreachable-toleration-duration"],
]);

export const NO_EXECUTE = "NoExecute";

/** Kubernetes uses the first toleration that matches a taint, not the longest or the shortest. */
function usedFor(tolerations: Toleration[], taint: Taint): Toleration | undefined {
  return tolerations.find(
    ({ key, operator, value = "", effect }) =>
      (!effect || effect === taint.effect) &&
      (!key || key === taint.key) &&
      (operator === "Exists" || value === (taint.value ?? "")),
  );
}

function secondsOf(toleration: Toleration | undefined): number {
  if (!toleration) return 0;
  const seconds = toleration.tolerationSeconds ?? Infinity;
  // A number this large loses precision in JavaScript, and is longer than any outage.
  return seconds > Number.MAX_SAFE_INTEGER ? Infinity : seconds;
}

/** How long Kubernetes lets the pod stay on a node with these `NoExecute` taints. */
export function secondsUntilEviction({ tolerations }: PodTolerations, taints: Taint[]): number {
  return Math.min(...taints.map((taint) => Math.max(0, secondsOf(usedFor(tolerations, taint)))));
}

/** The tolerations that the pod had before they were extended. */
export function restored({ tolerations, originals }: PodTolerations): PodTolerations {
  const own = structuredClone(tolerations);
  for (const [key, annotation] of OUTAGE_TAINTS) {
    const used = usedFor(own, { key, effect: NO_EXECUTE });
    const original = originals[annotation] ?? "";
    if (used?.effect === NO_EXECUTE && /^-?\d{1,16}$/.test(original)) used.tolerationSeconds = Number(original);
  }
  return { tolerations: own, originals: {} };
}

/** Lets the pod outlast an outage of `seconds`. Nothing is shortened. `taints` are the node's `NoExecute` ones. */
export function extended(current: PodTolerations, seconds: number, taints: Taint[]): PodTolerations {
  const own = restored(current).tolerations;
  const tolerations = structuredClone(own);
  const originals: Record<string, string> = {};
  // A wildcard also matches other taints, such as an operator's for maintenance, which must evict as before.
  const inOtherUse = taints.filter(({ key }) => !OUTAGE_TAINTS.has(key)).map((taint) => usedFor(tolerations, taint));
  for (const [key, annotation] of OUTAGE_TAINTS) {
    const taint = { key, effect: NO_EXECUTE };
    const ownSeconds = secondsOf(usedFor(own, taint));
    let used = usedFor(tolerations, taint);
    if (ownSeconds >= seconds || (used && inOtherUse.includes(used))) continue;
    if (!used) {
      // No toleration can ever be removed from a pod. Restored to 0 s, this one evicts as its absence did.
      used = { key, operator: "Exists", effect: NO_EXECUTE };
      tolerations.push(used);
    }
    used.tolerationSeconds = seconds === Infinity ? undefined : seconds;
    originals[annotation] = String(ownSeconds);
  }
  return { tolerations, originals };
}

/** Kubernetes never moves an eviction that it has scheduled. It only cancels it, for a pod with no limit. */
export function mustCancelEviction(current: PodTolerations, wanted: PodTolerations, taints: Taint[]): boolean {
  const [before, after] = [secondsUntilEviction(current, taints), secondsUntilEviction(wanted, taints)];
  if (before === after || before === Infinity || after === Infinity) return false;
  return secondsUntilEviction(extended(current, Infinity, []), taints) === Infinity;
}

/** The steps of a JSON patch, which leaves all else in the pod untouched. */
export function patchBetween(current: PodTolerations, wanted: PodTolerations, hasAnnotations: boolean): object[] {
  const steps: object[] = [];
  const set = (path: string, value: unknown): void =>
    void steps.push(value === undefined ? { op: "remove", path } : { op: "add", path, value });
  if (current.tolerations.length === 0 && wanted.tolerations.length > 0) set("/spec/tolerations", []);
  for (const [index, toleration] of wanted.tolerations.entries()) {
    const before = current.tolerations[index];
    if (!before) set("/spec/tolerations/-", toleration);
    else if (before.tolerationSeconds !== toleration.tolerationSeconds)
      set(`/spec/tolerations/${index}/tolerationSeconds`, toleration.tolerationSeconds);
  }
  if (!hasAnnotations && Object.keys(wanted.originals).length > 0) set("/metadata/annotations", {});
  for (const annotation of OUTAGE_TAINTS.values()) {
    if (current.originals[annotation] !== wanted.originals[annotation])
      set(`/metadata/annotations/${annotation.replace("/", "~1")}`, wanted.originals[annotation]);
  }
  return steps;
}
