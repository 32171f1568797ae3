import { isIP } from "node:net";
import { isDeepStrictEqual } from "node:util";
import { Backoff, Emitter, messageOf, type Problems, sleepUntil, USER_AGENT } from "../../base/index.js";
import { ApiError, apiOf, CloudSource, nodePrincipal, UpstreamStatusError } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import { TUNNEL } from "../../gateway-api/index.js";
import { queryPath } from "../../kube/index.js";
import { everyOf, TYPES } from "../../node/index.js";

/** A page is parsed in one go, while hubs' events wait. */
const PAGE_SIZE = 200;
const RETRY_MS = { first: 500, max: 30_000 };
const KUBELET_PORT = 10250;
/** A Node has a few, and one that lists thousands must not fill the memory. */
const MAX_HOST_NAMES = 16;
const UNREADABLE = "egress-nodes-unreadable";
const QUERY = everyOf(TYPES.Node);

export interface NodeJson {
  metadata: { name: string; annotations?: Record<string, string> };
  status?: {
    addresses?: { type: string; address: string }[];
    conditions?: { type: string; status: string; lastTransitionTime?: string }[];
    daemonEndpoints?: { kubeletEndpoint?: { Port?: number } };
  };
}

interface NodeList {
  metadata: { resourceVersion: string; continue?: string };
  items: NodeJson[];
}

/** The node itself can write all of this but its name. */
export interface NodeSummary {
  name: string;
  /** Its name, and the host names among its addresses. */
  hostNames: string[];
  ip: string | undefined;
  kubeletPort: number;
  usesTunnel: boolean;
  /** When the cloud stopped hearing its kubelet, if it has. */
  unknownSince: string | undefined;
}

/** The Nodes by the host names that they claim. An informer would keep whole Nodes, which are fifty times as large. */
export class NodeIndex {
  isSynced = false;
  readonly changed = new Emitter();
  private readonly byName = new Map<string, NodeSummary>();
  private readonly byHostName = new Map<string, NodeSummary[]>();

  all(): NodeSummary[] {
    return [...this.byName.values()];
  }

  get(name: string): NodeSummary | undefined {
    return this.byName.get(name);
  }

  claimants(hostName: string): NodeSummary[] {
    return this.byHostName.get(hostName) ?? [];
  }

  /** Without `node`, the Node is deleted. */
  apply(name: string, node: NodeJson | undefined): void {
    const [before, now] = [this.byName.get(name), node && summarize(node)];
    if (isDeepStrictEqual(before, now)) return;
    for (const hostName of before?.hostNames ?? []) {
      const others = this.claimants(hostName).filter((each) => each !== before);
      if (others.length > 0) this.byHostName.set(hostName, others);
      else this.byHostName.delete(hostName);
    }
    if (now) {
      this.byName.set(name, now);
      for (const hostName of now.hostNames) this.byHostName.set(hostName, [...this.claimants(hostName), now]);
    } else this.byName.delete(name);
    this.changed.emit();
  }

  /** Lists again whenever a watch ends, which also covers a cloud that was restored. */
  async run(cloud: Cloud, problems: Problems, signal: AbortSignal): Promise<void> {
    const source = new CloudSource(cloud, USER_AGENT);
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
    while (!signal.aborted) {
      const startedAt = performance.now();
      try {
        const version = await this.list(cloud, signal);
        await this.watch(source, version, () => problems.clear(UNREADABLE), signal);
      } catch (error) {
        // A lost link is reported by the link.
        if (error instanceof ApiError || error instanceof UpstreamStatusError) {
          const message = `the egress proxy cannot follow the Nodes: ${messageOf(error)}`;
          problems.report({ code: UNREADABLE, message, hint: "let the gateway list and watch nodes" });
        }
      }
      if (performance.now() - startedAt > RETRY_MS.max) backoff.reset();
      await sleepUntil(backoff.nextMs(), [cloud.linkChanged], signal);
    }
  }

  private async list(cloud: Cloud, signal: AbortSignal): Promise<number> {
    const api = apiOf(cloud, USER_AGENT, "gateway");
    const missing = new Set(this.byName.keys());
    let page: NodeList | undefined;
    do {
      const token = page?.metadata.continue;
      const path = queryPath(QUERY, { limit: String(PAGE_SIZE), ...(token && { continue: token }) });
      page = (await api({ verb: "get", resource: QUERY.resource, path }, signal)) as NodeList;
      for (const node of page.items) {
        missing.delete(node.metadata.name);
        this.apply(node.metadata.name, node);
      }
    } while (page.metadata.continue);
    for (const name of missing) this.apply(name, undefined);
    this.isSynced = true;
    this.changed.emit();
    return Number(page.metadata.resourceVersion);
  }

  private async watch(source: CloudSource, checkpoint: number, onOpen: () => void, signal: AbortSignal): Promise<void> {
    const principal = nodePrincipal("gateway");
    const spec = { identity: principal.identity, query: QUERY, asked: "json", single: false } as const;
    const from = { checkpoint, representation: "json", listEnvelope: { apiVersion: "v1", kind: "NodeList" } } as const;
    const watch = await source.watch(spec, from, principal, signal);
    onOpen();
    for await (const events of watch) {
      for (const event of events) {
        if (event.type === "ERROR") return;
        if (event.type === "BOOKMARK") continue;
        this.apply(event.item.name, event.type === "DELETED" ? undefined : JSON.parse(event.item.raw.toString()));
      }
    }
  }
}

function summarize({ metadata: { name, annotations }, status }: NodeJson): NodeSummary {
  const addresses = status?.addresses ?? [];
  const ipOf = (wanted: string): string | undefined =>
    addresses.find(({ type, address }) => type === wanted && isIP(address))?.address;
  // The API server dials a `Hostname` first, so no other names may push one past the limit.
  const byUse = addresses.toSorted((a, b) => Number(b.type === "Hostname") - Number(a.type === "Hostname"));
  const hostNames = byUse.map(({ address }) => address.toLowerCase()).filter((address) => !isIP(address));
  const ready = status?.conditions?.find(({ type }) => type === "Ready");
  return {
    name,
    hostNames: [...new Set([name, ...hostNames.slice(0, MAX_HOST_NAMES)])],
    ip: ipOf("InternalIP") ?? ipOf("ExternalIP"),
    kubeletPort: status?.daemonEndpoints?.kubeletEndpoint?.Port || KUBELET_PORT,
    usesTunnel: annotations?.[TUNNEL.annotation] === "true",
    unknownSince: ready?.status === "Unknown" ? ready.lastTransitionTime : undefined,
  };
}
