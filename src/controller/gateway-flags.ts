import { type Flag, flag } from "../base/index.js";
import { isDnsLabel, isDnsSubdomain, type LabelTerm, parseLabelSelector } from "../kube/index.js";

/** Its value is the account's user name. */
const account: Flag<string> = {
  ...flag.text("NAMESPACE/NAME", "The gateway's service account, whose serving certificate is approved."),
  expects: "a namespace and a name, such as kube-system/edge-hub-gateway",
  parse(text) {
    const [namespace = "", name = "", ...more] = text.trim().split("/");
    const isValid = isDnsLabel(namespace) && isDnsSubdomain(name) && more.length === 0;
    return isValid ? `system:serviceaccount:${namespace}:${name}` : text === "" ? "" : undefined;
  },
};

const role: Flag<string> = {
  ...flag.text("NAME", "The ClusterRole in which to list the nodes that the gateway may act as."),
  expects: "lower-case letters, digits, dots and dashes",
  parse: (text) => (text === "" || isDnsSubdomain(text) ? text : undefined),
};

/** Whoever acts as a node gets the tokens of its pods, so the cloud's own nodes are left out. */
const EDGE_NODES = "!node-role.kubernetes.io/control-plane,openyurt.io/is-edge-worker!=false";

const nodes: Flag<LabelTerm[]> = {
  ...flag.text("SELECTOR", "The labels of the nodes on that list.", EDGE_NODES),
  expects: "a label selector that is not empty, such as site=shop",
  parse(text) {
    try {
      const terms = parseLabelSelector(text);
      return terms.length > 0 ? terms : undefined;
    } catch {
      return undefined;
    }
  },
};

export const gatewayFlags = { "gateway-account": account, "gateway-role": role, "gateway-nodes": nodes };
