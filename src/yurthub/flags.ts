import { flag } from "../base/index.js";
import { certificateFlags } from "../certificates/index.js";

export const yurtHubFlags = {
  "hub-cert-organizations": certificateFlags["hub-cert-organizations"],
  "kubelet-root-dir": flag.text(
    "DIR",
    "Kubelet's folder. An import of YurtHub's cache is checked against it, and takes the pods' tokens from it.",
    "/var/lib/kubelet",
  ),
  "pod-manifest-path": flag.text("DIR", "Kubelet's static pods, for OTA upgrades.", "/etc/kubernetes/manifests"),
};
