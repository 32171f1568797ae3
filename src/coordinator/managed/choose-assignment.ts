/** Decides what a Node means for the assignment on disk. */
import { isDeepStrictEqual } from "node:util";
import { messageOf, type Problem } from "../../base/index.js";
import { ASSIGNMENT_ANNOTATION, POOL_LABEL } from "../../pool-api/index.js";
import { NewerVersionError, parseAssignment } from "./assignment.js";
import type { SeenNode } from "./own-node.js";
import type { StoredAssignment } from "./pool-folder.js";

export interface ChoiceInputs {
  nodeName: string;
  stored: StoredAssignment | "unreadable" | undefined;
  node: SeenNode | undefined;
  /** Whether `node` is the cloud's latest. One from the cache may be older than `stored`. */
  isLive: boolean;
}

export type Choice =
  /** The disk has what the Node says. */
  | { kind: "same" }
  /** The Node says nothing that can be used. */
  | { kind: "keep"; problem?: Problem }
  /** The same Node would mean something once it is known to be the latest. */
  | { kind: "wait" }
  | { kind: "store"; stored: StoredAssignment }
  | { kind: "leave" };

export function chooseAssignment({ nodeName, stored, node, isLive }: ChoiceInputs): Choice {
  if (!node) return { kind: "keep" };
  const known = stored === "unreadable" ? undefined : stored;
  const isSameNode = known?.nodeUid === node.uid;
  if (known && !isLive && !(isSameNode && node.version >= known.nodeVersion)) return { kind: "wait" };
  if (node.assignment === undefined) {
    if (stored === "unreadable" && !isLive) return { kind: "wait" };
    // Kubelet registers a deleted Node again with no annotation, while the site goes on as it was.
    // A request to confirm is the controller's word that it has seen this Node, and gives it no pool.
    if (known?.assignment.pool && !isSameNode && node.confirm === undefined)
      return { kind: "keep", problem: missing(nodeName, known) };
    return { kind: "leave" };
  }
  try {
    const assignment = parseAssignment(node.assignment);
    if (isSameNode && isDeepStrictEqual(assignment, known.assignment)) return { kind: "same" };
    return { kind: "store", stored: { nodeUid: node.uid, nodeVersion: node.version, assignment } };
  } catch (error) {
    const effect = known?.assignment.pool ? "the last good one stays" : "this hub works alone";
    const problem = {
      code: "pool-assignment-invalid",
      message: `the Node's annotation ${ASSIGNMENT_ANNOTATION} cannot be used, so ${effect}: ${messageOf(error)}`,
      hint:
        error instanceof NewerVersionError
          ? "upgrade this hub to the controller's version"
          : "only `edgehub controller --manage-pools` should write it; see that it runs",
    };
    return { kind: "keep", problem };
  }
}

function missing(nodeName: string, { assignment: { pool } }: StoredAssignment): Problem {
  return {
    code: "pool-assignment-missing",
    message: `the Node was made anew and has no assignment, so this hub stays in the pool ${pool}`,
    hint: `kubectl label node ${nodeName} ${POOL_LABEL}=${pool}; to leave the pool, remove that label once this problem is gone`,
  };
}
