import { editItem, keyOf, OBJECT, SERVICE_PORT, SERVICE_SPEC } from "../../kube/index.js";
import type { Filter } from "../filter.js";

/** Points the `kubernetes` Service at the hub. Kubelet sets each pod's KUBERNETES_SERVICE_HOST and _PORT from it. */
export const masterService: Filter = {
  name: "masterservice",
  clients: ["kubelet"],
  resources: ["services"],
  verbs: ["list", "watch"],
  apply(item, representation, { hub }) {
    if (!hub || keyOf(item) !== "default/kubernetes") return item;
    return editItem(item, representation, (service) =>
      service.edit(OBJECT.spec, (spec) =>
        spec
          .set(SERVICE_SPEC.clusterIP, hub.ip)
          .setList(SERVICE_SPEC.clusterIPs, [hub.ip])
          .editEach(SERVICE_SPEC.ports, (port) =>
            port.string(SERVICE_PORT.name) === "https" ? port.set(SERVICE_PORT.port, hub.port) : port,
          ),
      ),
    );
  },
};
