/** Gathers the objects that a caller may see: this node's, and for a technician those of every member. */
import { messageOf, waitAtMost } from "../../base/index.js";
import { coordinator } from "../../coordinator/index.js";
import { failure, groupResource, nameIn, objectFailure, type Query, StatusError } from "../../kube/index.js";
import type { Parts } from "../feature.js";
import type { Member } from "../members.js";
import type { Caller } from "../server/access.js";
import type { Peers } from "../server/peers.js";
import { type Kind, PODS } from "./kinds.js";
import type { NodeObjects } from "./node-objects.js";
import { nodeIn } from "./selection.js";
import { type KubeObject, keyOfObject, type Reading } from "./types.js";

export interface Read {
  caller: Caller;
  kind: Kind;
  query: Query;
  signal: AbortSignal;
}

/** One node's part of the answer. */
export interface Source {
  node: string;
  /** Undefined for this node. */
  member?: Member;
  read(signal: AbortSignal): Promise<Reading>;
}

interface Found {
  object: KubeObject;
  warnings: string[];
  member: Member | undefined;
}

/** A peer that is up answers within this time. */
const NEWER_COPY_WAIT_MS = 300;

export class SiteObjects {
  constructor(
    private readonly parts: Parts,
    private readonly own: NodeObjects,
    private readonly peers: Peers,
  ) {}

  /** This node comes first. */
  sourcesOf({ caller, kind, query }: Read): [Source, ...Source[]] {
    const { hub, members } = this.parts;
    const asksPeers = kind.isPerNode && caller.technician && !caller.through;
    const others = members.others.filter(({ node }) => asksPeers && node === (nodeIn(query) ?? node));
    return [
      { node: hub.nodeName, read: (signal) => this.own.read(kind, query, signal) },
      ...others.map(
        (member): Source => ({
          node: member.node,
          member,
          read: (signal) => this.peers.read(member, caller, kind, query, signal),
        }),
      ),
    ];
  }

  /** A node that does not answer is named in a warning. It throws only if none answers. */
  async list(read: Read): Promise<Reading & { bySource: Map<string, KubeObject[]> }> {
    const { kind, query, caller, signal } = read;
    await this.own.views.follow(kind, query, signal);
    const sources = this.sourcesOf(read);
    const results = await Promise.allSettled(sources.map((source) => source.read(signal)));
    const [bySource, warnings] = [new Map<string, KubeObject[]>(), [] as string[]];
    for (const [index, { node }] of sources.entries()) {
      const result = results[index] as PromiseSettledResult<Reading>;
      if (result.status === "fulfilled") bySource.set(node, result.value.objects);
      warnings.push(...(result.status === "fulfilled" ? result.value.warnings : [missing(kind, node, result.reason)]));
    }
    if (bySource.size === 0)
      throw sources.length === 1 ? (results[0] as PromiseRejectedResult).reason : unavailable(warnings);
    const objects = [...merge(bySource.values())].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, object]) => object);
    const isForOne = nameIn(query) !== undefined || nodeIn(query) !== undefined;
    // A program reads no warning, and would take the empty list for a deletion.
    if (isForOne && objects.length === 0 && bySource.size < sources.length) throw unavailable(warnings);
    const isSelected = isForOne || query.fields.some(({ field }) => field.startsWith("involvedObject"));
    if (!caller.through && !isSelected) warnings.unshift(`the site API has only ${this.scopeOf(read)}`);
    return { objects, warnings: [...warnings, ...(kind === PODS ? namesakesIn(bySource, objects) : [])], bySource };
  }

  /** Once one node has the object, the others are awaited only briefly. So a member that is down holds up no other's pod. */
  async get(read: Read): Promise<Found> {
    const { kind, query, signal } = read;
    await this.own.views.follow(kind, query, signal);
    const [failures, found] = [[] as string[], [] as Found[]];
    const asked = this.sourcesOf(read).map(async ({ node, member, read }) => {
      const reading = await read(signal).catch((error) => void failures.push(missing(kind, node, error)));
      if (!reading?.objects[0]) throw new Error(`${node} does not have it`);
      found.push({ object: reading.objects[0], warnings: reading.warnings, member });
    });
    await Promise.any(asked).then(
      () => waitAtMost(NEWER_COPY_WAIT_MS, Promise.allSettled(asked)),
      () => {},
    );
    const [newest] = found.sort((a, b) => versionOf(b.object) - versionOf(a.object));
    if (newest) return newest;
    const name = nameIn(query) ?? "";
    const what = `${groupResource(kind)} ${JSON.stringify(name)}`;
    if (failures.length > 0) throw unavailable([`${what} was not found`, ...failures]);
    const scope = `the site API has only ${this.scopeOf(read)}`;
    // It may well exist in the cloud, so a 404 would be a wrong answer.
    if (kind.kind === "ConfigMap") throw unavailable([`${what} is not known: ${scope}`]);
    const status = objectFailure(404, kind, name);
    throw new StatusError({ ...status, message: `${status.message}; ${scope}` });
  }

  private scopeOf({ kind, caller: { technician, through } }: Read): string {
    const { hub } = this.parts;
    const isPool = technician && !through && hub.use(coordinator).site.pool;
    return kind.scope.replace("WHERE", isPool ? `the pool ${technician.pool}` : `the node ${hub.nodeName}`);
  }
}

function versionOf({ metadata }: KubeObject): number {
  return Number(metadata.resourceVersion ?? 0);
}

/** A node that was cut off earlier than the others may still run a pod that the cloud has made again on another. */
function namesakesIn(bySource: Map<string, KubeObject[]>, listed: KubeObject[]): string[] {
  const shown = new Set(listed);
  return [...bySource].flatMap(([node, objects]) =>
    objects
      .filter((each) => !shown.has(each))
      .map((each) => `${node} has an older pod named ${keyOfObject(each)}, which only root there can reach`),
  );
}

/** Of two nodes' copies of one object, the newer counts. */
export function merge(parts: Iterable<KubeObject[]>): Map<string, KubeObject> {
  const merged = new Map<string, KubeObject>();
  for (const object of [...parts].flat()) {
    const other = merged.get(keyOfObject(object));
    if (!other || versionOf(object) > versionOf(other)) merged.set(keyOfObject(object), object);
  }
  return merged;
}

export function missing({ resource }: Kind, node: string, error: unknown): string {
  return `${resource === "nodes" ? `the node ${node} is` : `the ${resource} of ${node} are`} missing: ${messageOf(error)}`;
}

function unavailable(reasons: string[]): StatusError {
  return new StatusError(failure(503, reasons.join("; ")));
}
