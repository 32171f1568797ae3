/** Gathers the objects that a caller may see: this node's, and for a technician those of every member. */
import { messageOf } from "../../base/index.js";
import { failure, groupResource, nameIn, objectFailure, type Query, StatusError } from "../../kube/index.js";
import type { Parts } from "../feature.js";
import type { Member } from "../members.js";
import type { Caller } from "../server/access.js";
import type { Peers } from "../server/peers.js";
import type { Kind } from "./kinds.js";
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
    const isNarrow =
      nameIn(query) !== undefined ||
      nodeIn(query) !== undefined ||
      query.fields.some(({ field }) => field.startsWith("involvedObject"));
    if (!caller.through && !isNarrow) warnings.unshift(`the site API has only ${this.scopeOf(read)}`);
    return {
      objects: [...merge(bySource.values())].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, object]) => object),
      warnings,
      bySource,
    };
  }

  /** It answers as soon as one node has the object, so a member that is down delays no other's pod. */
  async get(read: Read): Promise<{ object: KubeObject; warnings: string[]; member: Member | undefined }> {
    const { kind, query, signal } = read;
    await this.own.views.follow(kind, query, signal);
    const failures: string[] = [];
    const ask = async ({ node, member, read }: Source): ReturnType<SiteObjects["get"]> => {
      const {
        objects: [object],
        warnings,
      } = await read(signal).catch((error) => {
        failures.push(missing(kind, node, error));
        throw error;
      });
      return object ? { object, warnings, member } : Promise.reject();
    };
    const [own, ...others] = this.sourcesOf(read);
    const found = await ask(own).catch(() => Promise.any(others.map(ask)).catch(() => undefined));
    if (found) return found;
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
    return kind.scope.replace(
      "WHERE",
      technician && !through ? `the pool ${technician.pool}` : `the node ${this.parts.hub.nodeName}`,
    );
  }
}

/** Of two nodes' copies of one object, the newer counts. */
export function merge(parts: Iterable<KubeObject[]>): Map<string, KubeObject> {
  const merged = new Map<string, KubeObject>();
  const versionOf = ({ metadata }: KubeObject): number => Number(metadata.resourceVersion ?? 0);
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
