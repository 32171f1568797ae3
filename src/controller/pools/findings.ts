/** Finds what is wrong with a pool. Each text stays the same while its cause does, as a change costs every link. */
import { FENCE_TAINT, POOL_LABEL } from "../../pool-api/index.js";
import { ownEtcdProblem } from "./assignment.js";
import type { PoolSettings } from "./flags.js";
import type { Step } from "./generations.js";
import type { PodCondition } from "./pod-status.js";
import {
  type GenerationState,
  generationsOf,
  type PoolProblem,
  type PoolState,
  type Voter,
  voterName,
} from "./state.js";
import { conditionOfVoter, isReady, type PoolView, quorumOf } from "./view.js";

export interface Finding extends PoolProblem {
  /** The Node that gets the Event. */
  node: string;
  /** It also occurs in an ordinary start or reboot, so it is reported only if it lasts. */
  mayPass?: boolean;
}

/** A message names at most this many nodes. */
const MAX_NAMED = 5;

/** `refusal` is why the API server did not create a pod or a Secret. Of findings with one code, the first counts. */
export function findingsOf(
  state: PoolState,
  step: Step,
  refusal: string | undefined,
  view: PoolView,
  settings: PoolSettings,
): Finding[] {
  const namespace = settings["pool-namespace"];
  const findings = generationsOf(state).flatMap((generation) => etcdFindings(generation, view, namespace));
  const { current } = state;
  const stopped = current?.voters.find(
    (voter) => isReady(view, voter.node) && conditionOfVoter(view, current, voter) === "pending",
  );
  if (current && stopped)
    findings.push({ ...failure("does not run", current, stopped, namespace), node: stopped.node, mayPass: true });
  const add = (nodes: { node: string }[], problem: (names: string, first: string) => Omit<Finding, "node">): void => {
    const [first] = nodes;
    if (first) findings.push({ ...problem(namesOf(nodes), first.node), node: first.node });
  };
  if (refusal) {
    const hint = `let the namespace ${namespace} run pods with hostNetwork and the priority class system-node-critical`;
    add(state.admitted, () => ({
      code: "pool-etcd-failed",
      message: `the pool's etcd cannot be created: ${refusal}`,
      hint,
    }));
  }
  const awaited = (message: (names: string) => string) => (names: string, first: string) => ({
    code: "pool-change-waiting",
    message: message(names),
    hint: fenceHint(first, view),
    mayPass: true,
  });
  add(
    state.former,
    awaited((names) => `site Leases wait until ${names} has left the pool's previous etcd`),
  );
  add(
    step.blocked?.holders ?? [],
    awaited(
      (names) => `the pool needs a new etcd, as ${step.blocked?.why}, and keeps the old one until ${names} answers`,
    ),
  );
  add(
    state.next?.voters.filter((voter) => conditionOfVoter(view, state.next as GenerationState, voter) === "pending") ??
      [],
    (names) => ({
      code: "pool-change-waiting",
      message: `the pool's new etcd has not started on ${names}`,
      hint: `its image may still be on its way; see \`kubectl -n ${namespace} describe pods -l edge-hub/generation=${state.next?.id}\``,
      waiting: true,
      mayPass: true,
    }),
  );
  add(
    state.admitted.filter(({ node }) => !view.node(node)?.acknowledgement),
    (names, first) => ({
      code: "pool-hub-missing",
      message: `no hub has answered on ${names}: the node is offline, or has no hub or an old one`,
      hint: `connect it and install or upgrade its hub, or run \`kubectl label node ${first} ${POOL_LABEL}-\``,
      mayPass: true,
    }),
  );
  add(
    state.excluded.filter(({ reason }) => reason === "own-etcd"),
    ownEtcdProblem,
  );
  const twins = state.admitted.filter((a) => state.admitted.some((b) => a !== b && a.address === b.address));
  add(twins, (names) => ({
    code: "pool-voters-unreachable",
    message: `${names} do not have an InternalIP each, so they cannot reach each other`,
    hint: "label only the nodes of one site with one name, and give each kubelet its own --node-ip",
  }));
  return findings;
}

function etcdFindings(generation: GenerationState, view: PoolView, namespace: string): Finding[] {
  const { voters, port } = generation;
  const findings = voters.flatMap((voter): Finding[] => {
    const { node } = voter;
    if (isReady(view, node)) {
      const fault = faultOf(conditionOfVoter(view, generation, voter), generation, voter, namespace);
      return fault ? [{ ...fault, node }] : [];
    }
    const message = `the voter ${node} is not Ready, as far as the cloud knows`;
    return [{ code: "pool-voter-down", message, hint: fenceHint(node, view), node, mayPass: true }];
  });
  const having = (...conditions: PodCondition[]): Voter[] =>
    voters.filter(
      (voter) => isReady(view, voter.node) && conditions.includes(conditionOfVoter(view, generation, voter)),
    );
  const [first] = having("running");
  if (!first || having("running", "ready").length < quorumOf(generation)) return findings;
  const problem =
    voters.length === 1
      ? failure("runs but is not healthy", generation, first, namespace)
      : {
          code: "pool-voters-unreachable",
          message: `the etcd on ${namesOf(having("running"))} runs, but does not reach the other voters`,
          hint: `allow TCP to the ports ${port} and ${port + 1} between ${voters.map(({ address }) => address).join(", ")}, and check the nodes' clocks`,
        };
  return [...findings, { ...problem, node: first.node, mayPass: true }];
}

function faultOf(
  condition: PodCondition,
  generation: GenerationState,
  voter: Voter,
  namespace: string,
): Omit<Finding, "node"> | undefined {
  const { image, port } = generation;
  switch (condition) {
    case "image-missing":
      return {
        code: "pool-etcd-image",
        message: `${voter.node} cannot pull the etcd image ${image}`,
        hint: "load it on the node, or give the controller a --pool-etcd-image that the node can pull",
      };
    case "image-without-etcd":
      return {
        code: "pool-etcd-image",
        message: `the image ${image} has no etcd that runs on ${voter.node}`,
        hint: "give the controller a --pool-etcd-image with etcd 3.4 or later on its PATH, for the node's processor",
      };
    case "port-taken":
      return {
        code: "pool-etcd-port-taken",
        message: `another program on ${voter.node} has one of etcd's ports, ${port} to ${port + 2}`,
        hint: `stop it, or run \`kubectl -n ${namespace} delete pod ${voterName(generation, voter)}\` to move etcd to other ports`,
      };
    case "address-missing":
      return {
        code: "pool-etcd-failed",
        message: `etcd cannot listen on ${voter.address}, as no interface of ${voter.node} has that address`,
        hint: "give kubelet a --node-ip that the node has, and that does not change",
        mayPass: true,
      };
    case "crashing":
      return failure("keeps crashing", generation, voter, namespace);
    case "ended":
      return {
        code: "pool-etcd-failed",
        message: `the etcd pod on ${voter.node} was deleted or has failed`,
        hint: `the controller starts a new etcd; if this lasts, see \`kubectl -n ${namespace} get events\``,
        mayPass: true,
      };
    default:
      return undefined;
  }
}

function failure(what: string, generation: GenerationState, voter: Voter, namespace: string): PoolProblem {
  return {
    code: "pool-etcd-failed",
    message: `the etcd on ${voter.node} ${what}`,
    hint: `see \`kubectl -n ${namespace} describe pod ${voterName(generation, voter)}\`, and delete that pod for a new, empty etcd`,
  };
}

function fenceHint(node: string, view: PoolView): string {
  const known = view.node(node);
  if (known?.isReady) return `check that the hub of ${node} runs and is up to date, with \`edgehub status\` there`;
  const tainted = {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name: node },
    spec: { taints: [{ key: FENCE_TAINT, effect: "NoExecute" }] },
  };
  const command = known
    ? `kubectl taint node ${node} ${FENCE_TAINT}=nodeshutdown:NoExecute`
    : `echo '${JSON.stringify(tainted)}' | kubectl create -f -`;
  return `bring ${node} back; or, only if it is switched off and stays off, run \`${command}\``;
}

function namesOf(nodes: { node: string }[]): string {
  const named = nodes.slice(0, MAX_NAMED).map(({ node }) => node);
  return nodes.length > MAX_NAMED ? `${named.join(", ")} and others` : named.join(", ");
}
