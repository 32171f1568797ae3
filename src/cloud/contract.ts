import type { Agent } from "node:http";
import type { Readable } from "node:stream";
import type { Account, Emitter } from "../base/index.js";

export type Headers = Record<string, string | string[] | undefined>;

export type LinkFailure = "refused" | "reset" | "stalled" | "tls" | "unauthorized" | "unhealthy" | "unreachable";

export type Link =
  /** Only from the start until the first verdict. Requests wait for that verdict. */
  | { state: "connecting"; since: Date }
  | { state: "online"; since: Date }
  /** The node's own link is down, and the pool's leader carries its traffic. */
  | { state: "relayed"; since: Date; leader: string }
  | { state: "offline"; since: Date; cause: LinkFailure; detail: string };

/** The cloud gave no answer, or not a whole one. */
export class LinkError extends Error {
  constructor(
    readonly failure: LinkFailure,
    /** Whether the request may have reached a server. If so, a write must not be sent again. */
    readonly maybeSent: boolean,
    detail: string,
  ) {
    super(detail);
  }
}

/** `node` adds the node's credentials. `caller` adds none, and uses a connection with no client certificate. */
export type CredentialMode = "node" | "caller";

/** What the node trusts and what it proves itself with. Certificates and the key are PEM. */
export interface Credentials {
  /** Absent means Node's own list of authorities. */
  ca?: string | undefined;
  insecureSkipTlsVerify?: boolean | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  token?: string | undefined;
  /** Why the node has none yet. No connection is made, as the refusals that a nameless node gets would empty its cache. */
  lacking?: string | undefined;
}

export interface CloudRequest {
  credentialMode: CredentialMode;
  method: string;
  /** Path and query, as they go on the wire. */
  path: string;
  /** Lower-case names, with no hop-by-hop header and no `host`. */
  headers: Headers;
  body?: Buffer | Readable | undefined;
  /** Aborting rejects the request or destroys the answer's body, and says nothing about the link. */
  signal?: AbortSignal | undefined;
  /**
   * A starting API server refuses rightful callers until its authorizers have loaded. With this, the request goes only
   * to a server that has just said that it is ready, and otherwise rejects with a `LinkError`.
   */
  requireReady?: boolean | undefined;
  /** Whose account the bytes go on, in the traffic metrics. */
  account: Account;
}

export interface CloudResponse {
  status: number;
  headers: Headers;
  /** As sent, so perhaps compressed. Fails with a `LinkError` if it is cut short. Read it to its end or destroy it. */
  body: Readable;
}

/** Where and how to open a connection that will be upgraded (exec, attach, port-forward). */
export interface UpgradeRoute {
  target: URL;
  /** Makes one HTTP/1.1 connection, which is dropped when the link goes down. */
  agent: Agent;
  /** The node's token, where its kubeconfig has one. */
  headers: Record<string, string>;
}

/** The API servers, seen as one. */
export interface Cloud {
  readonly link: Link;
  readonly linkChanged: Emitter<[Link]>;
  /** The measured round trip to the cloud, or 0. A time limit on an answer must allow for it. */
  readonly roundTripMs: number;
  /** Rejects with a `LinkError`, at once while offline. */
  request(request: CloudRequest): Promise<CloudResponse>;
  /** Rejects with a `LinkError` while offline. */
  upgradeRoute(credentialMode: CredentialMode): Promise<UpgradeRoute>;
}
