import type { PodCondition } from "./pod-status.js";
import type { PoolNode } from "./pool-nodes.js";
import type { GenerationState, Voter } from "./state.js";

/** What the cluster shows of one pool. The decisions are pure functions of this and of the pool's state. */
export interface PoolView {
  /** In ms since 1970. */
  now: number;
  /** The Nodes that have the pool's label. */
  labelled: PoolNode[];
  node(name: string): PoolNode | undefined;
  pod(generation: GenerationState, voter: Voter): { uid: string; condition: PodCondition } | undefined;
  /** Whether the node has a pending CSR for the generation. */
  isRequesting(node: string, generation: string): boolean;
}

export function conditionOfVoter(view: PoolView, generation: GenerationState, voter: Voter): PodCondition {
  const pod = view.pod(generation, voter);
  if (voter.podUid && voter.podUid !== pod?.uid) return "ended";
  return pod?.condition ?? "pending";
}

export function isReady(view: PoolView, node: string): boolean {
  return view.node(node)?.isReady ?? false;
}

export function quorumOf({ voters }: GenerationState): number {
  return Math.floor(voters.length / 2) + 1;
}
