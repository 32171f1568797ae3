/** The paths that `edgehub install` may write, besides the hub's configuration file. */
export const PATHS = {
  unit: "/etc/systemd/system/edgehub.service",
  enabled: "/etc/systemd/system/multi-user.target.wants/edgehub.service",
  environment: "/etc/edgehub/environment",
  /** The hub's kubeconfig, written if kubelet's own does not point at the rotated certificate. */
  nodeKubeconfig: "/etc/edgehub/node.conf",
  kubeletKubeconfig: "/etc/edgehub/kubelet.conf",
  /** Drop-ins apply in the order of their names, and this one must come after `override.conf`. */
  dropIn: "/etc/systemd/system/kubelet.service.d/zz-edgehub.conf",
  command: "/usr/local/bin/edgehub",
  rejectedConfig: "/etc/edgehub/config.yaml.rejected",
  record: "/var/lib/edgehub-install.json",
};

export const HUB_UNIT = "edgehub.service";
export const KUBELET_UNIT = "kubelet.service";
