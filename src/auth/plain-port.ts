/** Who may speak as the node. Host-network pods and web pages reach loopback too. */
import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import { isIP, type Socket } from "node:net";
import { Memo } from "../base/index.js";
import { failure, StatusError } from "../kube/index.js";
import type { Peer, PeerUsers } from "./peer-user.js";

export type AllowedUser = number | "any";

const OWN_TOKEN = "send a bearer token of your own";

const hostObjections = new Memo<string>();

/** Empty if there is none. A page can point a name of its own at loopback, but it cannot make an address its own. */
function hostObjection(host: string): string {
  const name = host.replace(/:\d*$/, "").replace(/^\[(.*)\]$/, "$1");
  if (isIP(name) || name.toLowerCase() === "localhost") return "";
  return `Edge Hub's plain port does not answer to the host name ${JSON.stringify(name)}; use its IP address or localhost`;
}

/** Why a request with these headers may have been made by a web page, if it may. */
export function browserObjection(headers: IncomingHttpHeaders): string | undefined {
  const { host, origin, "sec-fetch-site": site = "none" } = headers;
  const againstHost = host !== undefined && hostObjections.get(host, () => hostObjection(host));
  if (againstHost) return againstHost;
  // Some WebSocket libraries send the server's own origin.
  if ((origin !== undefined && origin !== `http://${host}`) || site !== "none")
    return `Edge Hub's plain port does not speak as the node for web pages; use kubectl, or ${OWN_TOKEN}`;
  return undefined;
}

/** Why this peer may not speak as the node, if it may not. */
export function peerObjection(peer: Peer, allowed: readonly AllowedUser[], isLinux: boolean): string | undefined {
  if (peer.kind === "user") {
    if (allowed.includes(peer.uid)) return undefined;
    return `user ${peer.uid} may not speak as the node; ${OWN_TOKEN}, or start Edge Hub with --proxy-allowed-users ${peer.uid}`;
  }
  if (peer.kind === "untold" && !isLinux) return undefined;
  const why = peer.kind === "untold" ? "/proc/net is missing" : "it comes from another machine or network namespace";
  return `Edge Hub cannot tell this connection's user, as ${why}; ${OWN_TOKEN}, or start Edge Hub with --proxy-allowed-users any`;
}

/** The result throws a 403 for a request that may not speak as the node. */
export function plainPortGuard(
  peers: Pick<PeerUsers, "find">,
  allowed: readonly AllowedUser[],
): (message: IncomingMessage) => Promise<void> {
  /** For each connection whose peer was looked up. Empty if there is none. */
  const objections = new WeakMap<Socket, string>();
  const objectionTo = async (socket: Socket): Promise<string> => {
    const isLinux = process.platform === "linux";
    const objection = allowed.includes("any") ? "" : (peerObjection(await peers.find(socket), allowed, isLinux) ?? "");
    objections.set(socket, objection);
    return objection;
  };
  return async ({ headers, socket }) => {
    const objection = browserObjection(headers) ?? objections.get(socket) ?? (await objectionTo(socket));
    if (objection) throw new StatusError(failure(403, objection));
  };
}
