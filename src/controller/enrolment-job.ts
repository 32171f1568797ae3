import { isDeepStrictEqual } from "node:util";
import { sleep } from "../base/index.js";
import type { Cache } from "../cache/index.js";
import { type LabelTerm, labelsMatch, queryForName } from "../kube/index.js";
import type { Job } from "./job.js";
import { NODES } from "./nodes.js";
import { ObjectIndex } from "./object-index.js";

const ROLES = { group: "rbac.authorization.k8s.io", version: "v1", resource: "clusterroles" };
/** The list of a large fleet has hundreds of kilobytes, so nodes that join together share a write. */
const BETWEEN_WRITES_MS = 1_000;

/** A rule with no names would allow every user, so an empty list is no rule at all. */
function rulesFor(nodes: string[]): object[] {
  const resourceNames = nodes.map((name) => `system:node:${name}`).sort();
  return nodes.length > 0 ? [{ apiGroups: [""], resources: ["users"], verbs: ["impersonate"], resourceNames }] : [];
}

/** Keeps the ClusterRole `roleName` to the right to impersonate the nodes that `selector` matches. */
export function enrolmentJob(cache: Cache, roleName: string, selector: LabelTerm[]): Job {
  const nodes = new ObjectIndex(cache, {
    // The same query object, so that both indexes share one watch.
    query: NODES.query,
    representation: "json",
    summarize: ({ metadata }: { metadata: { labels?: Record<string, string> } }) =>
      labelsMatch(selector, new Map(Object.entries(metadata.labels ?? {}))),
  });
  const roles = new ObjectIndex(cache, {
    query: queryForName(ROLES, "", roleName),
    representation: "json",
    summarize: ({ rules }: { rules?: object[] | null }) => rules ?? [],
  });
  return {
    name: "enrolment",
    indexes: [nodes, roles],
    follow(enqueue) {
      enqueue(roleName);
      return [nodes, roles].map(({ changed }) => changed.add(() => enqueue(roleName)));
    },
    async reconcile(_, writer) {
      const [role] = roles.values();
      if (!role) throw new Error(`the ClusterRole ${roleName} does not exist; apply deploy/gateway-rbac.yaml`);
      const rules = rulesFor([...nodes.values()].filter(({ summary }) => summary).map(({ name }) => name));
      if (isDeepStrictEqual(rules, role.summary)) return undefined;
      await writer.patch({
        resource: ROLES.resource,
        path: `/apis/${ROLES.group}/v1/${ROLES.resource}/${roleName}`,
        body: { metadata: { resourceVersion: String(role.version) }, rules },
      });
      await sleep(BETWEEN_WRITES_MS, writer.signal);
      return undefined;
    },
  };
}
