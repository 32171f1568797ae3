/** What each role may do. Requests and access reviews are judged by this one function. */
import { groupResource } from "../../kube/index.js";
import { KINDS, kindFor } from "../objects/kinds.js";
import type { Caller } from "./access.js";

export interface Attributes {
  verb: string;
  group: string;
  resource: string;
  subresource: string;
}

/** Each needs the role `operate`. */
export const POD_ACTIONS = ["exec", "attach", "portforward", "restart"];
const READS = ["get", "list", "watch"];

/** Why the caller may not do this, if she may not. */
export function denialOf({ user, role }: Caller, attributes: Attributes): string | undefined {
  const { verb, resource, subresource } = attributes;
  if (!kindFor(attributes)) {
    if (resource === "secrets") return "the site API never serves Secrets";
    return `the site API does not serve ${groupResource(attributes)}, but only ${KINDS.map((kind) => kind.resource).join(", ")}`;
  }
  const isPod = resource === "pods";
  if (isPod && POD_ACTIONS.includes(subresource) && (verb === "get" || verb === "create"))
    return role === "operate" ? undefined : `${user} has the role ${role}, and ${subresource} needs the role operate`;
  if (!READS.includes(verb)) {
    const instead = isPod ? ". To restart a pod, run `edgehub restart POD`" : "";
    return `the site API changes no object, as only the cloud can${instead}`;
  }
  const isServed =
    subresource === "" || (verb === "get" && (subresource === "status" || (isPod && subresource === "log")));
  return isServed ? undefined : `the site API does not serve ${resource}/${subresource}`;
}
