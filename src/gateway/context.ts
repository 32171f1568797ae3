/** What the gateway's parts are built from, and how they add routes. */
import type { IncomingMessage } from "node:http";
import type { IncomingHttpHeaders, ServerHttp2Stream } from "node:http2";
import type { Socket } from "node:net";
import type { Metrics, Runtime } from "../base/index.js";
import type { Access, CloudClient } from "../cloud/index.js";
import type { GatewaySettings } from "./flags.js";
import type { ServingTls } from "./serving-tls.js";

/** A node, as its verified client certificate names it. There is one such object for each connection. */
export interface Peer {
  node: string;
  groups: string[];
  /** When the certificate expires, in milliseconds since 1970. */
  expiresAt: number;
  /** The address that the connection comes from. */
  address: string;
}

/** Ends a request that has no response yet, with one of the protocol's `REFUSED` statuses. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface StreamCall {
  peer: Peer;
  stream: ServerHttp2Stream;
  headers: IncomingHttpHeaders;
  /** Aborts when the stream closes. */
  signal: AbortSignal;
}

export interface UpgradeCall {
  peer: Peer;
  message: IncomingMessage;
  /** The route writes the response. Any bytes that followed the request are still in the socket. */
  socket: Socket;
  /** Aborts when the socket closes. */
  signal: AbortSignal;
}

/** The routes of the port for hubs. If one throws, the hub gets a refusal, or a reset once the response has begun. */
export interface HubRoutes {
  /** HTTP/2 requests, by method and path without the query, such as `GET /v1/ready`. */
  streams: Map<string, (call: StreamCall) => void | Promise<void>>;
  /** HTTP/1.1 requests with `Upgrade`, by the first two segments of the path, such as `/v1/upgrade`. */
  upgrades: Map<string, (call: UpgradeCall) => void | Promise<void>>;
}

export interface GatewayContext {
  settings: GatewaySettings;
  runtime: Runtime;
  metrics: Metrics;
  access: Access;
  /** The link to the API server. Its `node` mode has the gateway's own credentials. */
  cloud: CloudClient;
  tls: ServingTls;
  routes: HubRoutes;
}
