/** What each Node is told. It follows from the pools' states alone, so any replica writes the same text. */
import {
  FENCE_TAINT,
  type Generation,
  POOL_LABEL,
  type PoolAssignment,
  type PoolMember,
} from "../../pool-api/index.js";
import { byName, isAdmitted, MAX_MEMBERS } from "./membership.js";
import { type Exclusion, type GenerationState, leaversOf, type PoolProblem, type PoolState } from "./state.js";

/** Returns undefined if the state does not know the node yet. */
export function assignmentFor(state: PoolState, node: string): PoolAssignment | undefined {
  const { pool, current, next, former, problems } = state;
  if (!isAdmitted(state, node)) {
    const reason = state.excluded.find((each) => each.node === node)?.reason;
    return reason && withoutMembers(pool, exclusionProblem(reason, node));
  }
  return {
    version: 1,
    pool,
    members: membersOf(state),
    current: current && generationOf(current),
    previousEnded: former.length === 0,
    next: next && generationOf(next),
    problems,
  };
}

/** Every other value that a label may have is a pool's name. */
export function assignmentForEmptyName(node: string): PoolAssignment {
  return withoutMembers("", {
    code: "pool-name-unusable",
    message: `the label ${POOL_LABEL} of ${node} is empty, so it names no pool`,
    hint: `run \`kubectl label node ${node} --overwrite ${POOL_LABEL}=NAME\``,
  });
}

/** A node that was removed is listed until it is released, since it may still act as a member. */
function membersOf(state: PoolState): PoolMember[] {
  const withOwnEtcd = state.excluded.flatMap(({ node, address }) => (address ? [{ node, address }] : []));
  const all = [...leaversOf(state).filter(({ release }) => !release), ...withOwnEtcd, ...state.admitted];
  const byNode = new Map(all.map(({ node, address }) => [node, { node, address }]));
  return [...byNode.values()].sort((a, b) => byName(a.node, b.node));
}

function generationOf({ id, voters, port }: GenerationState): Generation {
  return { id, voters: voters.map(({ node, address }) => ({ node, address })), port };
}

function withoutMembers(pool: string, problem: PoolProblem): PoolAssignment {
  return { version: 1, pool, members: [], previousEnded: false, problems: [problem] };
}

export function ownEtcdProblem(nodes: string): PoolProblem {
  return {
    code: "pool-own-etcd",
    message: `the hub of ${nodes} has an etcd of its own, so it does not use the pool's`,
    hint: `take --enable-coordinator and the --coordinator-storage flags out of its settings, or remove the label ${POOL_LABEL}`,
  };
}

function exclusionProblem(reason: Exclusion, node: string): PoolProblem {
  if (reason === "own-etcd") return ownEtcdProblem(node);
  const [why, hint] = {
    fenced: [
      `it has the taint ${FENCE_TAINT}`,
      `if it is in service, run \`kubectl taint node ${node} ${FENCE_TAINT}-\``,
    ],
    "no-address": ["its Node has no InternalIP", "give kubelet a --node-ip at which the other members reach it"],
    "too-many": [`the pool has ${MAX_MEMBERS} members already`, `give it another value of the label ${POOL_LABEL}`],
  }[reason] as [string, string];
  return { code: "pool-node-excluded", message: `${node} is not a member of its pool, as ${why}`, hint };
}
