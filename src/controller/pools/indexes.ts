/** The objects that the pools' jobs watch, and the ways to look them up. */
import { X509Certificate } from "node:crypto";
import type { Cache } from "../../cache/index.js";
import { CSR_ANNOTATIONS, keyOf } from "../../kube/index.js";
import { everyOf, TYPES } from "../../node/index.js";
import { GENERATION_ANNOTATION, POOL_SIGNER } from "../../pool-api/index.js";
import { CERTIFICATES } from "../csr-job.js";
import { type CsrSpec, requestingNode } from "../csr-policy.js";
import { nodeKey } from "../nodes.js";
import { type IndexedObject, indexBy, ObjectIndex } from "../object-index.js";
import { conditionOf, type PodCondition, type PodJson } from "./pod-status.js";
import { POOL_NODES, type PoolNode } from "./pool-nodes.js";
import { nodesOf, type PoolState, parseState, stateName } from "./state.js";

/** The labels of the pools' pods and Secrets. A state's Secret has only the first. */
export const LABELS = { pool: "edge-hub/pool", generation: "edge-hub/generation", port: "edge-hub/port" };
export const STATE_KEY = "state.json";

type Labelled = { metadata: { labels?: Record<string, string> } };

/** Both are empty for an object that is not ours. */
export interface Owned {
  pool: string;
  generation: string;
}

export interface PoolSecret extends Owned {
  state: PoolState | undefined;
  /** A voter's certificate. */
  certificate: { pem: string; expiresAt: number } | undefined;
}

export interface PoolPod extends Owned {
  node: string;
  port: number;
  condition: PodCondition;
  isDeleted: boolean;
}

export interface PendingCsr {
  spec: CsrSpec & { request: string };
  node: string;
  generation: string;
  isApproved: boolean;
  objection: string | undefined;
}

interface CsrJson {
  metadata: { annotations?: Record<string, string> };
  spec: PendingCsr["spec"];
  status?: { certificate?: string; conditions?: { type: string }[] };
}

export class PoolIndexes {
  readonly nodes: ObjectIndex<PoolNode>;
  readonly secrets: ObjectIndex<PoolSecret>;
  readonly pods: ObjectIndex<PoolPod>;
  /** A CSR that was signed or denied has no summary. */
  readonly csrs: ObjectIndex<PendingCsr | undefined>;
  readonly labelled: Lookup<PoolNode>;
  readonly secretsOf: Lookup<PoolSecret>;
  /** The states that name a node. */
  readonly statesWith: Lookup<PoolSecret>;
  readonly podsOf: Lookup<PoolPod>;
  readonly podsOn: Lookup<PoolPod>;
  readonly csrsOf: Lookup<PendingCsr | undefined>;

  constructor(
    cache: Cache,
    readonly namespace: string,
  ) {
    const representation = "json";
    this.nodes = new ObjectIndex(cache, POOL_NODES);
    this.secrets = new ObjectIndex(cache, {
      query: { ...everyOf(TYPES.Secret), namespace },
      representation,
      summarize: secretOf,
    });
    this.pods = new ObjectIndex(cache, {
      query: { ...everyOf(TYPES.Pod), namespace },
      representation,
      summarize: podOf,
    });
    const fields = [{ field: "spec.signerName", equal: true, value: POOL_SIGNER }];
    this.csrs = new ObjectIndex(cache, {
      query: { ...everyOf(CERTIFICATES), fields },
      representation,
      summarize: csrOf,
    });
    this.labelled = lookup(this.nodes, ({ pool }) => (pool ? [pool] : []));
    this.secretsOf = lookup(this.secrets, ({ pool }) => [pool]);
    this.statesWith = lookup(this.secrets, ({ state }) => (state ? nodesOf(state) : []));
    this.podsOf = lookup(this.pods, ({ pool }) => [pool]);
    this.podsOn = lookup(this.pods, ({ node }) => [node]);
    this.csrsOf = lookup(this.csrs, (csr) => (csr ? [csr.node] : []));
  }

  keyOf(name: string): string {
    return keyOf({ namespace: this.namespace, name });
  }

  node(name: string): IndexedObject<PoolNode> | undefined {
    return this.nodes.get(nodeKey(name));
  }

  stateSecret(pool: string): IndexedObject<PoolSecret> | undefined {
    return this.secrets.get(this.keyOf(stateName(pool)));
  }
}

type Lookup<Summary> = (indexKey: string) => IndexedObject<Summary>[];

function lookup<Summary>(index: ObjectIndex<Summary>, indexKeysOf: (summary: Summary) => string[]): Lookup<Summary> {
  const keys = indexBy(index, indexKeysOf);
  return (indexKey) => [...keys(indexKey)].flatMap((key) => index.get(key) ?? []);
}

function ownerOf({ metadata: { labels = {} } }: Labelled): Owned {
  return { pool: labels[LABELS.pool] ?? "", generation: labels[LABELS.generation] ?? "" };
}

function secretOf(secret: Labelled & { data?: Record<string, string> }): PoolSecret {
  const text = (key: string): string => Buffer.from(secret.data?.[key] ?? "", "base64").toString();
  const owner = ownerOf(secret);
  if (owner.generation) return { ...owner, state: undefined, certificate: certificateIn(text("etcd.crt")) };
  return { ...owner, state: parseState(text(STATE_KEY)), certificate: undefined };
}

function certificateIn(pem: string): PoolSecret["certificate"] {
  try {
    return { pem, expiresAt: Date.parse(new X509Certificate(pem).validTo) };
  } catch {
    return undefined;
  }
}

function podOf(pod: Labelled & PodJson & { spec: { nodeName?: string } }): PoolPod {
  return {
    ...ownerOf(pod),
    node: pod.spec.nodeName ?? "",
    port: Number(pod.metadata.labels?.[LABELS.port] ?? 0),
    condition: conditionOf(pod),
    isDeleted: pod.metadata.deletionTimestamp !== undefined,
  };
}

function csrOf({ metadata: { annotations = {} }, spec, status = {} }: CsrJson): PendingCsr | undefined {
  const conditions = status.conditions?.map(({ type }) => type) ?? [];
  if (status.certificate || conditions.includes("Denied") || conditions.includes("Failed")) return undefined;
  return {
    spec,
    node: requestingNode(spec) ?? "",
    generation: annotations[GENERATION_ANNOTATION] ?? "",
    isApproved: conditions.includes("Approved"),
    objection: annotations[CSR_ANNOTATIONS.objection],
  };
}
