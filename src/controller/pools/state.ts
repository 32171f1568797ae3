/** What the controller remembers about one pool. It is stored as JSON in a Secret that no pod refers to. */
import { createHash, randomBytes } from "node:crypto";
import type { PoolAssignment, PoolMember } from "../../pool-api/index.js";

export type PoolProblem = PoolAssignment["problems"][number];

export interface Authority {
  cert: string;
  key: string;
  /** In ms since 1970, as are all times here. */
  expiresAt: number;
}

export interface Voter extends PoolMember {
  /** Its data lives and dies with this pod, so no other may take its place. */
  podUid?: string;
  /** When its etcd began to crash, unless it has been Ready since. */
  crashedAt?: number;
}

/** A node that may have a certificate for a generation. It is recorded before the certificate is signed. */
export interface Holder extends PoolMember {
  /** It is set once the generation is taken away from the node. The hub confirms by repeating it. */
  token?: string;
  /** Why it no longer uses the generation. */
  release?: "confirmed" | "fenced";
}

export interface GenerationState {
  id: string;
  port: number;
  image: string;
  startedAt: number;
  authority: Authority;
  voters: Voter[];
  holders: Holder[];
}

/** Why a labelled node gets no generation. */
export type Exclusion = "fenced" | "no-address" | "own-etcd" | "too-many";

export interface PoolState {
  version: 1;
  pool: string;
  /** The labelled nodes that may use the pool's etcd. */
  admitted: PoolMember[];
  /** The other labelled nodes. One with its own etcd has an address, since it still counts as a member. */
  excluded: { node: string; reason: Exclusion; address?: string }[];
  /** When `admitted` last changed. */
  changedAt: number;
  current?: GenerationState;
  next?: GenerationState;
  /** The generation before `current`. Its pods run until `former` is empty. */
  previous?: { id: string; port: number };
  /** The holders of earlier generations that are not released yet. */
  former: Holder[];
  /** The client port of the newest generation. */
  lastPort: number;
  /** How many generations in a row lost a pod before they became current. */
  failedStarts: number;
  problems: PoolProblem[];
}

export function emptyState(pool: string): PoolState {
  return {
    version: 1,
    pool,
    admitted: [],
    excluded: [],
    changedAt: 0,
    former: [],
    lastPort: 0,
    failedStarts: 0,
    problems: [],
  };
}

/** Returns undefined for a damaged state, or that of a later release. */
export function parseState(text: string): PoolState | undefined {
  try {
    const state: PoolState = JSON.parse(text);
    const generations = generationsOf(state).flatMap(({ voters, holders }) => [voters, holders]);
    const lists = [state.admitted, state.excluded, state.former, state.problems, ...generations];
    const isWhole = lists.every((list) => Array.isArray(list) && list.every(Boolean));
    return state.version === 1 && isWhole ? state : undefined;
  } catch {
    return undefined;
  }
}

export function generationsOf({ current, next }: PoolState): GenerationState[] {
  return [current, next].filter((generation) => generation !== undefined);
}

/** The nodes that were asked to give up a generation. */
export function leaversOf({ current, former }: PoolState): Holder[] {
  return [...(current?.holders ?? []).filter(({ token }) => token), ...former];
}

/** Every node whose changes matter to the pool. */
export function nodesOf(state: PoolState): string[] {
  const ofGenerations = generationsOf(state).flatMap(({ voters, holders }) => [...voters, ...holders]);
  return [
    ...new Set([...state.admitted, ...state.excluded, ...state.former, ...ofGenerations].map(({ node }) => node)),
  ];
}

/** A label's value may have capitals, dots and underscores, which the names of objects may not. */
function slugOf(pool: string): string {
  return pool
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(0, 32)
    .replace(/-$/, "");
}

export function stateName(pool: string): string {
  return `pool-${slugOf(pool)}-${createHash("sha256").update(pool).digest("hex").slice(0, 16)}`;
}

export function newGenerationId(pool: string): string {
  return `${slugOf(pool)}-${newToken()}`;
}

export function newToken(): string {
  return randomBytes(6).toString("hex");
}

/** The name of a voter's pod, and of its Secret. */
export function voterName({ id, voters }: GenerationState, voter: Voter): string {
  return `etcd-${id}-${voters.indexOf(voter)}`;
}
