/** Records what the clients of site Leases asked and believed, and checks it. */
import type { Answer, Client, Json } from "../../lab/index.js";

export const NAMESPACE = "default";
export const LEASES = `/apis/coordination.k8s.io/v1/namespaces/${NAMESPACE}/leases`;
/** Each write puts its own number here, so that whoever reads a Lease can tell which write made it. */
const MARK = "lab/write";

export interface Operation {
  lease: string;
  method: "GET" | "POST" | "PUT";
  /** The version that a write replaces, or 0 for a create. */
  expected: number;
  start: number;
  end: number;
  /** 0 if there was no answer in time. */
  status: number;
  isAtSite: boolean;
  /** What the answer showed. A Lease that does not exist has version 0. */
  saw?: Sighting;
  /** The life of the store. Undefined if the store changed during the operation. */
  life?: number;
}

interface Sighting {
  version: number;
  write: number;
  content: string;
}

export interface Belief {
  lease: string;
  client: string;
  from: number;
  to: number;
}

export class History {
  readonly operations: Operation[] = [];
  readonly beliefs: Belief[] = [];
  /** Pairs of states that a watch delivered one after the other. */
  readonly steps: { lease: string; before: number; after: Sighting }[] = [];
  /** How often each kind of answer came, with the last message of that kind. */
  readonly answers = new Map<string, { count: number; message?: string }>();
  #lives = 1;
  #life: number | undefined = 1;

  /** `headers` carry the clients' token. */
  constructor(readonly headers: Record<string, string>) {}

  /** Runs a change after which the store may have lost data. */
  async newLife(change: () => Promise<unknown>): Promise<void> {
    this.#life = undefined;
    await change();
    this.#life = ++this.#lives;
  }

  /** Resolves to undefined if there is no answer in time. */
  async send(hub: Client, method: Operation["method"], lease: string, timeoutMs: number, body?: Json) {
    const expected = Number(body?.metadata.resourceVersion ?? 0);
    const [life, start] = [this.#life, performance.now()];
    const operation: Operation = { lease, method, expected, start, end: Infinity, status: 0, isAtSite: false };
    const annotations = { [MARK]: String(this.operations.push(operation) - 1) };
    const marked = body && { ...body, metadata: { ...body.metadata, annotations } };
    const path = method === "POST" ? LEASES : `${LEASES}/${lease}`;
    const answer: Answer | undefined = await hub
      .request(method, path, { body: marked, timeoutMs, headers: this.headers })
      .catch(() => undefined);
    const end = performance.now();
    const kind = `${method} ${answer ? `${answer.status} ${answer.headers["x-edgehub-source"]}` : "unanswered"}`;
    this.answers.set(kind, { count: (this.answers.get(kind)?.count ?? 0) + 1, message: answer?.json?.message });
    if (!answer || end - start > timeoutMs) return undefined;
    const { status, json, headers } = answer;
    Object.assign(operation, { end, status, isAtSite: headers["x-edgehub-source"] === "site" });
    if (life === this.#life) operation.life = life;
    if (status === 201) operation.expected = 0;
    if (status < 300) operation.saw = sightingOf(json);
    else if (status === 404 && method === "GET") operation.saw = { version: 0, write: -1, content: "" };
    return answer;
  }

  /** Those that believe now that they lead. */
  leaders(lease: string): Belief[] {
    return this.beliefs.filter((belief) => belief.lease === lease && belief.to > performance.now());
  }

  violations(): string[] {
    const atSite = this.operations.filter(({ isAtSite }) => isAtSite);
    const registers = new Map<string, Operation[]>();
    for (const operation of atSite.filter(({ life }) => life)) {
      const key = `${operation.lease} ${operation.life}`;
      if (!registers.has(key)) registers.set(key, []);
      registers.get(key).push(operation);
    }
    const unordered = [...registers].flatMap(([key, operations]) =>
      this.#unordered(operations).map((what) => `not linearizable (${key}): ${what}`),
    );
    const gaps = this.steps
      .filter(({ before, after }) => this.operations[after.write]?.expected !== before)
      .map(({ lease, before, after }) => `a watch of ${lease} went from ${before} to ${after.version}, with a gap`);
    const sightings = [
      ...atSite.flatMap(({ saw }) => (saw?.version ? saw : [])),
      ...this.steps.map(({ after }) => after),
    ];
    return [...twoLeaders(this.beliefs), ...repeatedVersions(sightings), ...unordered, ...gaps];
  }

  /**
   * Each write names the version that it replaces, so only one order is possible: that of the versions. The history is
   * linearizable if that order is one chain, and agrees with real time.
   */
  #unordered(operations: Operation[]): string[] {
    const found: string[] = [];
    const seen = operations.filter(({ saw }) => saw);
    const states = [...new Map(seen.map(({ saw }) => [saw.version, saw])).values()].sort(
      (a, b) => a.version - b.version,
    );
    for (const [index, { version, write }] of states.entries()) {
      const [before, { expected } = { expected: -1 }] = [states[index - 1], this.operations[write]];
      // A PUT creates a missing Lease, whatever version it names.
      if (before?.version && expected !== before.version)
        found.push(`${version} replaced ${expected}, but follows ${before.version}`);
    }
    const byEnd = [...seen].sort((a, b) => a.end - b.end);
    let [ended, newest] = [0, 0];
    for (const { method, expected, start, end, saw } of [...seen].sort((a, b) => a.start - b.start)) {
      for (; byEnd[ended]?.end < start; ended++) newest = Math.max(newest, byEnd[ended].saw.version);
      if ((method === "GET" ? saw.version : expected) < newest)
        found.push(`a ${method} found ${method === "GET" ? saw.version : expected} after ${newest} was seen`);
      if (saw.version && !(this.operations[saw.write]?.start < end)) found.push(`nobody had written ${saw.version}`);
    }
    for (const conflict of operations.filter(({ status }) => status === 409)) {
      const { lease, expected, start, end } = conflict;
      const wasCurrent = seen.some((other) => other.saw.version === expected && other.end < start);
      const isRival = (other: Operation) =>
        other !== conflict && other.method !== "GET" && other.lease === lease && other.status !== 409;
      const mayBeReplaced = (other: Operation) => isRival(other) && other.expected === expected && other.start < end;
      if (expected && wasCurrent && !this.operations.some(mayBeReplaced))
        found.push(`a write over ${expected} got 409 while that was current`);
    }
    return found;
  }
}

export function sightingOf({ metadata, spec }: Json): Sighting {
  const write = Number(metadata.annotations?.[MARK]);
  return { version: Number(metadata.resourceVersion), write, content: JSON.stringify([metadata.name, write, spec]) };
}

function twoLeaders(beliefs: Belief[]): string[] {
  return beliefs.flatMap((first, index) =>
    beliefs
      .slice(index + 1)
      .filter((second) => second.lease === first.lease && second.client !== first.client && second.from < first.to)
      .map(({ client, from, to }) => {
        const ms = Math.round(Math.min(to, first.to) - from);
        return `two leaders of ${first.lease}: ${first.client} and ${client}, for ${ms} ms from ${seconds(from)}`;
      }),
  );
}

function repeatedVersions(sightings: Sighting[]): string[] {
  const contents = new Map<number, string>();
  return sightings.flatMap(({ version, content }) => {
    const earlier = contents.get(version) ?? content;
    contents.set(version, content);
    return earlier === content ? [] : `version ${version} repeats: ${earlier} and ${content}`;
  });
}

export function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)} s`;
}
