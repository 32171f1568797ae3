import { METADATA, OBJECT, readItem, SERVICE_SPEC } from "../../kube/index.js";
import type { Filter } from "../filter.js";

const LISTEN_ANNOTATION = "nodeport.openyurt.io/listen";
const TYPES_WITH_NODE_PORTS = ["NodePort", "LoadBalancer"];

/** Opens a Service's node ports only in the pools that it names. */
export const nodePortIsolation: Filter = {
  name: "nodeportisolation",
  clients: ["kube-proxy"],
  resources: ["services"],
  verbs: ["list", "watch"],
  requires: "pool",
  apply(item, representation, { pool }) {
    const service = readItem(item, representation);
    if (!pool || !TYPES_WITH_NODE_PORTS.includes(service.message(OBJECT.spec).string(SERVICE_SPEC.type))) return item;
    const pools = service.message(OBJECT.metadata).stringMap(METADATA.annotations).get(LISTEN_ANNOTATION);
    return pools === undefined || listensIn(pool, pools) ? item : undefined;
  },
};

function listensIn(pool: string, annotation: string): boolean {
  const entries = annotation.split(",").map((entry) => entry.trim());
  const firstMention = entries.find((entry) => entry === pool || entry === `-${pool}`);
  return firstMention ? firstMention === pool : entries.includes("*");
}
