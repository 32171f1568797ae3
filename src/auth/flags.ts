import { flag } from "../base/index.js";
import type { ResourceType } from "../kube/index.js";
import type { AllowedUser } from "./plain-port.js";

const userId = {
  expects: "numeric user IDs, or any",
  parse: (text: string): AllowedUser | undefined =>
    text === "any" ? text : /^\d{1,10}$/.test(text) ? Number(text) : undefined,
};

const resourceType = {
  expects: "group/version/resource, such as /v1/configmaps or example.com/v1/widgets",
  parse(text: string): ResourceType | undefined {
    const [, group = "", version, resource] = /^([a-z0-9.-]*)\/([a-z0-9]+)\/([a-z0-9-]+)$/.exec(text) ?? [];
    return version && resource ? { group, version, resource } : undefined;
  },
};

export const authFlags = {
  "proxy-allowed-users": flag.list(
    "UID",
    "Users who may speak as the node on the plain port, beside root and the hub's own. `any` lifts the check.",
    userId,
  ),
  "pool-scope-resources": flag.list(
    "GROUP/VERSION/RESOURCE",
    "Resources that all callers share one view of, beside Services, Endpoints and EndpointSlices.",
    resourceType,
  ),
};
