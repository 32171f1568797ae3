/** What an install asks of the hub and of kubelet before it trusts them. All of it goes through the hub's own ports. */
import { get, type IncomingMessage, STATUS_CODES } from "node:http";
import { connect } from "node:net";
import { buffer } from "node:stream/consumers";
import { messageOf, type PublicProblem, sleep, USER_AGENT } from "../base/index.js";
import type { HubAddresses } from "./plan.js";

const POLL_MS = 500;
/** Kubelet's own limit for a request. */
const REQUEST_LIMIT_MS = 10_000;

/** Offline, the hub has an object only in the form in which kubelet read it. */
const AS_KUBELET_READS = "application/vnd.kubernetes.protobuf, application/json";

interface Answer {
  status: number;
  source: unknown;
  body: Buffer;
}

export interface Patience {
  limitMs: number;
  signal: AbortSignal;
}

export interface HubStatus {
  node: string;
  cloud: { state: string; cause?: string };
  problems: PublicProblem[];
}

export function isListening(url: string): Promise<boolean> {
  const { hostname, port } = new URL(url);
  const socket = connect({ host: hostname.replace(/[[\]]/g, ""), port: Number(port || 80), timeout: REQUEST_LIMIT_MS });
  return new Promise<boolean>((resolve) => {
    socket.on("connect", () => resolve(true));
    socket.on("error", () => resolve(false)).on("timeout", () => resolve(false));
  }).finally(() => socket.destroy());
}

export async function hubStatus({ managementUrl }: HubAddresses): Promise<HubStatus> {
  return JSON.parse((await read(`${managementUrl}/v1/status`)).body.toString());
}

/** The hub gives this node's own Node on kubelet's port. That proves the port, the link, the credentials and the name. */
export function awaitHub(hub: HubAddresses, mustBeOnline: boolean, patience: Patience): Promise<void> {
  return keepTrying(patience, async () => {
    const { cloud, problems } = await hubStatus(hub);
    if (mustBeOnline && cloud.state === "offline") {
      const causes = [cloud.cause, ...problems.map(({ message }) => message)].filter(Boolean);
      throw new Error(`the hub does not reach the API server (${causes.join("; ")})`);
    }
    const { source } = await read(`${hub.plainUrl}/api/v1/nodes/${encodeURIComponent(hub.nodeName)}`);
    if (mustBeOnline && source !== "cloud") throw new Error("the hub answers from its cache, not from the API server");
  });
}

/** A Lease that is renewed after kubelet's restart shows that kubelet runs, and is heard. */
export function awaitHeartbeat(hub: HubAddresses, patience: Patience): Promise<void> {
  const leases = `${hub.plainUrl}/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases`;
  const seen = new Set<string>();
  return keepTrying(patience, async () => {
    const { body } = await read(`${leases}/${encodeURIComponent(hub.nodeName)}`);
    if (seen.add(body.toString("base64")).size < 2) throw new Error("kubelet does not renew its Lease");
  });
}

async function keepTrying({ limitMs, signal }: Patience, attempt: () => Promise<void>): Promise<void> {
  const deadline = performance.now() + limitMs;
  for (;;) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() > deadline) throw new Error(`${messageOf(error)}, after ${limitMs / 1000} s`);
    }
    await sleep(POLL_MS, signal);
  }
}

async function read(url: string): Promise<Answer> {
  try {
    const answer = await request(url, AS_KUBELET_READS);
    if (answer.status === 200) return answer;
    // Asked again for words that can be shown.
    const words = /"message": ?("(?:\\.|[^"\\])*")/.exec((await request(url, "application/json")).body.toString());
    throw new Error(`${answer.status} ${words?.[1] ? JSON.parse(words[1]) : STATUS_CODES[answer.status]}`);
  } catch (error) {
    throw new Error(`GET ${url}: ${messageOf(error)}`);
  }
}

/** Not `fetch`, which refuses some ports and may follow a proxy variable. */
async function request(url: string, accept: string): Promise<Answer> {
  const headers = { accept, "user-agent": `${USER_AGENT} install` };
  const answer = await new Promise<IncomingMessage>((resolve, reject) => {
    get(url, { headers, agent: false, signal: AbortSignal.timeout(REQUEST_LIMIT_MS) }, resolve).on("error", reject);
  });
  return { status: answer.statusCode ?? 0, source: answer.headers["x-edgehub-source"], body: await buffer(answer) };
}
