import { stat } from "node:fs/promises";
import type { KubeletProcess } from "./kubelet-settings.js";

/** Kubelet's default comes first. Then those of CRI-O, cri-dockerd, k3s and RKE2, k0s and MicroK8s. */
const USUAL_SOCKETS = [
  "/run/containerd/containerd.sock",
  "/run/crio/crio.sock",
  "/run/cri-dockerd.sock",
  "/run/k3s/containerd/containerd.sock",
  "/run/k0s/containerd.sock",
  "/var/snap/microk8s/common/run/containerd.sock",
];

/** `setting` is the value of `--cri-endpoint`. Without one, kubelet's own setting counts, and then the usual sockets. */
export async function findSocket(setting: string, kubelet: KubeletProcess): Promise<string> {
  if (setting === "none") throw new Error("--cri-endpoint is none");
  if (setting) return setting;
  const kubelets = (await kubelet.settings().catch(() => undefined))?.runtimeEndpoint;
  if (kubelets) return kubelets.replace(/^unix:(\/\/)?/, "");
  const found: string[] = [];
  for (const path of USUAL_SOCKETS) if ((await stat(path).catch(() => undefined))?.isSocket()) found.push(path);
  // Docker's containerd may run beside kubelet's runtime, and would report every image as missing.
  if (found.length > 1) throw new Error(`kubelet may use ${found.join(" or ")}`);
  if (!found[0]) throw new Error("no socket of one was found");
  return found[0];
}
