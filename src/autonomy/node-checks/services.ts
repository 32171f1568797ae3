import { type Editable, METADATA, OBJECT, SERVICE_SPEC } from "../../kube/index.js";
import type { PodInfo } from "../pod-info.js";
import type { ReadinessIssue } from "../readiness-issues.js";

/** A reboot gives pods new addresses. Without the overlay, their Services keep the old ones until the cloud is back. */
export function servicesWithoutOverlay(pods: PodInfo[], services: Editable[]): ReadinessIssue[] {
  return services.flatMap((service) => {
    const metadata = service.message(OBJECT.metadata);
    const [namespace, name] = [metadata.string(METADATA.namespace), metadata.string(METADATA.name)];
    const selector = [...service.message(OBJECT.spec).stringMap(SERVICE_SPEC.selector)];
    const isSelected = ({ labels }: PodInfo): boolean =>
      selector.length > 0 && selector.every(([key, value]) => labels.get(key) === value);
    return pods
      .filter((pod) => pod.stage === "running" && !pod.isHostNetwork && pod.namespace === namespace && isSelected(pod))
      .map((pod) => ({
        code: "service-overlay-off",
        pod: pod.name,
        message: `Service ${namespace}/${name} would keep its pods' old addresses`,
        hint: "remove --enable-service-overlay=false",
        severity: "blocking",
      }));
  });
}
