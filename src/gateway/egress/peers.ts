/**
 * How replicas pass tunnels to each other: HTTP CONNECT with a node's name as the target. TLS with a pre-shared key
 * authenticates both ends, so it needs no certificate, and nothing that a node holds can open it.
 */
import { constants, createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { createServer } from "node:https";
import type { Duplex } from "node:stream";
import { connect } from "node:tls";
import {
  formatHostPort,
  type HostPort,
  InputError,
  messageOf,
  readTextFile,
  sleep,
  withinTime,
} from "../../base/index.js";
import { PROTOCOL_VERSION } from "../../gateway-api/index.js";
import { listenError } from "../../proxy/index.js";
import type { GatewayContext } from "../context.js";
import { EXACT_HEADER, SINCE_HEADER, serveConnects } from "./connect-server.js";
import type { ConnectedHubs } from "./hubs.js";
import { lookUpWithin } from "./lookup.js";
import { EgressRefusal, NotConnected, STATUSES } from "./refusal.js";

/** With TLS 1.3, or any other cipher, a server could offer a certificate in place of the key. */
const TLS = { ciphers: "ECDHE-PSK-CHACHA20-POLY1305", minVersion: "TLSv1.2", maxVersion: "TLSv1.2" } as const;
const IDENTITY = `edgehub-egress-${PROTOCOL_VERSION}`;
/** Names the asking replica, so that it does not open a second tunnel by asking itself. */
const REPLICA_HEADER = "edgehub-replica";
/** A shorter key could be guessed from a recorded handshake. */
const MIN_KEY_LENGTH = 32;
const REREAD_MS = 3_000;
/** A replica is near, so one that has not finished the handshake by now is frozen or gone. */
const HANDSHAKE_MS = 3_000;
/** A little more than a replica waits for its hub. */
const ANSWER_MS = 28_000;
/** Finds a replica whose machine has died. */
const KEEP_ALIVE_MS = 30_000;
/** Each CONNECT to a node asks all replicas at once. */
const MAX_PEERS = 64;
/** All the tunnels that a replica allows, and as many questions. */
const MAX_CONNECTIONS = 2_048;

/** A replica could not be asked. It may have the node. */
export class PeerFailure extends Error {}

export class Peers {
  failures = 0;
  private key: Buffer = Buffer.alloc(0);
  private readonly id = randomUUID();

  constructor(private readonly gateway: GatewayContext) {
    gateway.metrics.counter(
      "edgehub_gateway_egress_peer_failures_total",
      "Times that another replica could not be asked for a tunnel.",
      () => this.failures,
    );
  }

  /** Offers this replica's hubs to the others. */
  async listen(hubs: ConnectedHubs): Promise<void> {
    const { settings, runtime } = this.gateway;
    const file = settings["egress-peer-key-file"];
    this.key = await readKey(file);
    runtime.start("peer key", async (signal) => {
      while (!signal.aborted) {
        await sleep(REREAD_MS, signal);
        this.key = await readKey(file).catch(() => this.key);
      }
    });
    const server = createServer({
      ...TLS,
      // Without tickets, a replaced key opens no more connections.
      secureOptions: constants.SSL_OP_NO_TICKET,
      pskCallback: (_, identity) => (identity === IDENTITY ? this.key : null),
      handshakeTimeout: HANDSHAKE_MS,
      keepAlive: true,
      keepAliveInitialDelay: KEEP_ALIVE_MS,
    });
    server.maxConnections = MAX_CONNECTIONS;
    serveConnects(runtime, server, async ({ url = "", headers }, gone) => {
      if (headers[REPLICA_HEADER] === this.id) throw new NotConnected(0, false);
      return hubs.open(url, gone);
    });
    const [host, port] = [settings["bind-address"], settings["egress-peer-port"]];
    await once(server.listen({ ...(host && { host }), port }), "listening").catch((error) => {
      const flags = { hostFlag: "--bind-address", portFlag: "--egress-peer-port" };
      throw listenError(error, { host: host || "this machine", port, ...flags });
    });
    server.on("error", (error) => runtime.log.warn({ cause: error.message }, "a replica could not be accepted"));
  }

  /** The replicas behind one entry of `--egress-peers`. */
  async find({ host, port }: HostPort, signal: AbortSignal): Promise<HostPort[]> {
    try {
      const found = await lookUpWithin(HANDSHAKE_MS, host, signal);
      // A replica has an address of each family, and is asked once.
      const replicas = found.filter(({ family }) => family === found[0]?.family);
      return replicas.slice(0, MAX_PEERS).map(({ address }) => ({ host: address, port }));
    } catch (error) {
      throw this.failure(host, error, signal);
    }
  }

  /** Asks one replica for a tunnel. `signal` ends only the attempt. */
  async open(replica: HostPort, node: string, signal: AbortSignal): Promise<Duplex> {
    const pskCallback = (): { psk: Buffer; identity: string } => ({ psk: this.key, identity: IDENTITY });
    const socket = connect({ ...replica, ...TLS, pskCallback, checkServerIdentity: () => undefined });
    socket.on("error", () => {});
    let answer: [response: IncomingMessage, socket: Duplex, head: Buffer];
    try {
      await withinTime(HANDSHAKE_MS, signal, (limit) => once(socket, "secureConnect", { signal: limit }));
      socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
      const headers = { [REPLICA_HEADER]: this.id };
      const asking = request({ createConnection: () => socket, method: "CONNECT", path: node, headers });
      asking.on("error", () => {}).end();
      answer = (await withinTime(ANSWER_MS, signal, (limit) =>
        once(asking, "connect", { signal: limit }),
      )) as typeof answer;
    } catch (error) {
      socket.destroy();
      throw this.failure(formatHostPort(replica), error, signal);
    }
    const [response, , head] = answer;
    if (response.statusCode !== 200) {
      socket.destroy();
      throw refusalIn(response);
    }
    socket.unshift(head);
    return socket;
  }

  private failure(replica: string, error: unknown, signal: AbortSignal): PeerFailure {
    const { code, cause } = error as { code?: string; cause?: unknown };
    const detail = code?.startsWith("ERR_SSL_")
      ? "TLS failed; compare --egress-peer-key-file"
      : messageOf(cause ?? error);
    if (!signal.aborted) {
      this.failures++;
      this.gateway.runtime.log.warn({ replica, cause: detail }, "a replica could not be asked for a tunnel");
    }
    return new PeerFailure(`${replica}: ${detail}`);
  }
}

function refusalIn({ statusCode, statusMessage = "", headers }: IncomingMessage): EgressRefusal {
  if (statusCode === STATUSES.not_connected)
    return new NotConnected(Number(headers[SINCE_HEADER]) || 0, headers[EXACT_HEADER] === "true");
  return new EgressRefusal(statusCode === STATUSES.limit ? "limit" : "failed", statusMessage);
}

async function readKey(file: string): Promise<Buffer> {
  const hint = "make one for all replicas with `openssl rand -hex 32`";
  const text = (await readTextFile(file, "--egress-peer-key-file", hint)).trim();
  if (text.length < MIN_KEY_LENGTH)
    throw new InputError(`the key in ${file} has fewer than ${MIN_KEY_LENGTH} characters`, hint);
  return createHash("sha256").update(text).digest();
}
