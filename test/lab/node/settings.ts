import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Json } from "../client.js";
import { BUSYBOX_IMAGE } from "../objects.js";
import { cniPluginDir } from "./requirements.js";

export const CONTAINERD_SOCKET = "/run/containerd/containerd.sock";

/** Holds a folder for each registry, which containerd reads at every pull. */
const registriesDir = (dir: string) => join(dir, "registries");

export function writeRegistryAddress(dir: string, registry: string, url: string): void {
  mkdirSync(join(registriesDir(dir), registry), { recursive: true });
  writeFileSync(join(registriesDir(dir), registry, "hosts.toml"), `server = "${url}"\n[host."${url}"]\n`);
}

/** Writes containerd's settings and its pod network's, and returns the path of the former. */
export function writeContainerdConfig(dir: string, podCidr: string): string {
  const cniDir = join(dir, "cni");
  const ipam = { type: "host-local", ranges: [[{ subnet: podCidr }]], routes: [{ dst: "0.0.0.0/0" }] };
  const bridge = { type: "bridge", bridge: "cni0", isGateway: true, hairpinMode: true, ipam };
  mkdirSync(cniDir);
  writeFileSync(join(cniDir, "lab.conflist"), JSON.stringify({ cniVersion: "0.4.0", name: "lab", plugins: [bridge] }));

  const file = join(dir, "containerd.toml");
  writeFileSync(
    file,
    `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${BUSYBOX_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "${cniPluginDir()}"
conf_dir = "${cniDir}"

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "${registriesDir(dir)}"
`,
  );
  return file;
}

export function writeKubeletConfig(dir: string, clientCaFile: string, overrides: Json = {}): string {
  const file = join(dir, "kubelet.json");
  const config = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    containerRuntimeEndpoint: `unix://${CONTAINERD_SOCKET}`,
    authentication: { x509: { clientCAFile: clientCaFile } },
    volumePluginDir: "/var/lib/kubelet/volume-plugins",
    // The rest keeps kubelet from managing, or being upset by, a machine that it shares.
    cgroupDriver: "cgroupfs",
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    failSwapOn: false,
    makeIPTablesUtilChains: false,
    imageGCHighThresholdPercent: 100,
    evictionHard: { "memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%" },
    resolvConf: "",
    oomScoreAdj: 0,
    ...overrides,
  };
  writeFileSync(file, JSON.stringify(config));
  return file;
}
