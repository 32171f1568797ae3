import { keyOf, METADATA, OBJECT, readItem, SERVICE_SPEC } from "../../kube/index.js";
import type { Filter } from "../filter.js";

const DISCARD_ANNOTATION = "svc.openyurt.io/discard";
const TUNNEL_SERVICE = "kube-system/x-tunnel-server-internal-svc";

/** Hides cloud-only Services. kube-proxy would route a load balancer's address to pods that the edge cannot reach. */
export const discardCloudService: Filter = {
  name: "discardcloudservice",
  clients: ["kube-proxy"],
  resources: ["services"],
  verbs: ["list", "watch"],
  edgeOnly: true,
  apply(item, representation) {
    if (keyOf(item) === TUNNEL_SERVICE) return undefined;
    const service = readItem(item, representation);
    const isDiscarded =
      service.message(OBJECT.spec).string(SERVICE_SPEC.type) === "LoadBalancer" &&
      service.message(OBJECT.metadata).stringMap(METADATA.annotations).get(DISCARD_ANNOTATION) === "true";
    return isDiscarded ? undefined : item;
  },
};
