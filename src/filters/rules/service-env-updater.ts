import { CONTAINER, type Editable, ENV_VAR, editItem, OBJECT, POD_SPEC } from "../../kube/index.js";
import type { Filter } from "../filter.js";

/** Rewrites KUBERNETES_SERVICE_* in a container's spec. Those values override kubelet's, and would bypass the hub. */
export const serviceEnvUpdater: Filter = {
  name: "serviceenvupdater",
  clients: ["kubelet"],
  resources: ["pods"],
  verbs: ["get", "list", "watch", "patch"],
  edgeOnly: true,
  apply(item, representation, { hub }) {
    if (!hub || !item.raw.includes("KUBERNETES_SERVICE_")) return item;
    const values = new Map([
      ["KUBERNETES_SERVICE_HOST", hub.ip],
      ["KUBERNETES_SERVICE_PORT", String(hub.port)],
    ]);
    const update = (variable: Editable): Editable => {
      const value = values.get(variable.string(ENV_VAR.name));
      return value ? variable.set(ENV_VAR.value, value).remove(ENV_VAR.valueFrom) : variable;
    };
    return editItem(item, representation, (pod) =>
      pod.edit(OBJECT.spec, (spec) =>
        spec.editEach(POD_SPEC.containers, (container) => container.editEach(CONTAINER.env, update)),
      ),
    );
  },
};
