import { CONFIG_MAP, editItem, keyOf } from "../../kube/index.js";
import type { Filter } from "../filter.js";

const CONFIG_KEY = "config.conf";
const KUBECONFIG_LINE = /^([ \t]*)(kubeconfig[ \t]*:[^:\r\n]*)$/gm;

/** Disables kube-proxy's kubeconfig, which names the cloud. It then uses the in-cluster address, which is the hub. */
export const inClusterConfig: Filter = {
  name: "inclusterconfig",
  clients: ["kubelet"],
  resources: ["configmaps"],
  verbs: ["get", "list", "watch"],
  apply(item, representation, { hub }) {
    if (!hub || keyOf(item) !== "kube-system/kube-proxy") return item;
    return editItem(item, representation, (configMap) => {
      const config = configMap.stringMap(CONFIG_MAP.data).get(CONFIG_KEY);
      const edited = config?.replace(KUBECONFIG_LINE, "$1#$2");
      return edited === config ? configMap : configMap.setEntry(CONFIG_MAP.data, CONFIG_KEY, edited);
    });
  },
};
