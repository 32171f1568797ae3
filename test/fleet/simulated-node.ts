/** A node that speaks the reporting protocol and says what a test wants, which real hubs cannot be made to. */
import { randomUUID } from "node:crypto";
import { Client } from "@grpc/grpc-js";
import type { Pod, Status } from "../../src/fleet-api/messages.js";
import { reportingService } from "../../src/fleet-api/services.js";
import { type Credential, type Json, until } from "../lab/index.js";
import { type Collector, channelCredentials } from "./collector.js";

export const { Connect } = reportingService();

export function statusOf(pool = "", sections: Json = {}): Status {
  const cloud = { state: "online", since: "2026-01-01T00:00:00.000Z", cause: "" };
  return {
    hub: { version: "0.1.0", problems: [], podsKnown: true },
    node: { labels: {}, kubeletVersion: "v1.34.0", ready: "True" },
    cloud,
    pool: { name: pool, role: "", leader: "" },
    autonomy: { enabled: true, ready: true, problems: [] },
    cache: { views: 14, objects: 212, bytes: 803_211 },
    resources: {
      cpus: 4,
      cpuPercent: 12,
      memoryBytes: 2 ** 33,
      memoryPercent: 41,
      diskBytes: 2 ** 36,
      diskPercent: 33,
    },
    runtime: { state: "matches", detail: "", differences: [] },
    history: { changes: [cloud] },
    ...sections,
  };
}

/** A ready pod of the Deployment `app`. A revision with a higher `generation` is newer. */
export function podOf(app: string, generation = 1, fields: Partial<Pod> = {}): Pod {
  const [uid, revision] = [randomUUID(), `7d9c6b5f${generation}`];
  const created = `2026-01-0${generation}T00:00:00Z`;
  const name = `${app}-${revision}-${uid.slice(0, 5)}`;
  return {
    uid,
    namespace: "shop",
    name,
    owner: `Deployment/${app}`,
    revision,
    phase: "Running",
    ready: true,
    created,
    ...fields,
  };
}

export function nodeCertificate({ ca }: Pick<Collector, "ca">, name: string): Promise<Credential> {
  return ca.issue({ commonName: `system:node:${name}`, groups: ["system:nodes"] });
}

export class SimulatedNode {
  readonly replies: Json[] = [];
  /** Why the stream ended. */
  error: Json;
  sequence = 0;
  readonly #client: Client;
  readonly #stream;

  constructor(
    collector: Collector,
    readonly name: string,
    certificate: Credential | undefined,
  ) {
    const options = { "grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0 };
    this.#client = new Client(collector.address, channelCredentials(collector.ca, certificate), options);
    this.#stream = this.#client.makeBidiStreamRequest(
      Connect.path,
      (bytes: Buffer) => bytes,
      Connect.responseDeserialize,
    );
    this.#stream.on("data", (reply) => this.replies.push(reply));
    this.#stream.on("error", (error) => Object.assign(this, { error }));
  }

  /** A report, or bytes that should be one. */
  write(report: Json): void {
    const numbered = () => Connect.requestSerialize({ epoch: 1, sequence: ++this.sequence, ...report });
    this.#stream.write(Buffer.isBuffer(report) ? report : numbered());
  }

  /** Resolves with the reply, or with the error that ended the stream. */
  send(report: Json): Promise<Json> {
    const before = this.replies.length;
    this.write(report);
    return until(
      () => this.replies.slice(before).find(({ received }) => received) ?? this.error,
      `a reply to ${this.name}`,
    );
  }

  snapshot(status = statusOf(), pods: Pod[] = []): Promise<Json> {
    return this.send({ snapshot: true, node: this.name, status, pods });
  }

  close(): void {
    this.#stream.cancel();
    this.#client.close();
  }
}

export async function connectNode(collector: Collector, name: string): Promise<SimulatedNode> {
  return new SimulatedNode(collector, name, await nodeCertificate(collector, name));
}

/** Connects and sends a snapshot, and then heartbeats until it is closed. */
export async function reportingNode(collector: Collector, name: string, status = statusOf(), pods: Pod[] = []) {
  const node = await connectNode(collector, name);
  await node.snapshot(status, pods);
  if (node.error) throw node.error;
  const timer = setInterval(() => (node.error ? clearInterval(timer) : node.write({})), 10_000).unref();
  return node;
}
