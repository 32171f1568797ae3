/** Who may read the fleet, and who may also ask and retire nodes. */
import { createHash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { BlockList, isIP } from "node:net";
import type { PeerCertificate } from "node:tls";
import { InputError } from "../base/index.js";
import { RequestError } from "./request-error.js";

export type Role = "reader" | "operator";
/** By the token's hash, so that looking one up takes no longer for a near miss. */
export type Tokens = Map<string, Role>;
export type Groups = Record<Role, string[]>;

/** Too many to guess, even of hexadecimal digits. */
const SHORTEST_TOKEN = 16;
const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

export function isLoopback(host: string): boolean {
  return host === "localhost" || (isIP(host) > 0 && LOOPBACK.check(host, isIP(host) === 6 ? "ipv6" : "ipv4"));
}

const hashOf = (token: string): string => createHash("sha256").update(token).digest("hex");

/** Each line is a token, and perhaps its role. Errors quote the line's number and never its text. */
export function parseTokens(text: string, path: string): Tokens {
  const tokens: Tokens = new Map();
  for (const [index, line] of text.split("\n").entries()) {
    const [token = "", role = "reader", ...more] = line.trim().split(/[\s,]+/);
    if (token === "" || token.startsWith("#")) continue;
    const where = `line ${index + 1} of ${path}`;
    if (token.length < SHORTEST_TOKEN || !/^[!-~]+$/.test(token)) {
      const cause = `the token on ${where} is not ${SHORTEST_TOKEN} or more ASCII characters`;
      throw new InputError(cause, "make one with `openssl rand -hex 32`");
    }
    if ((role !== "reader" && role !== "operator") || more.length > 0)
      throw new InputError(`${where} is not understood`, "write a token, and after it at most the word operator");
    tokens.set(hashOf(token), role);
  }
  return tokens;
}

function demand(has: Role, needs: Role): void {
  if (needs === "operator" && has !== needs) throw new RequestError("forbidden", "only an operator may do that");
}

/** With no `tokens` the port is on loopback, where the one stranger is a web page in the user's browser. */
export function admitRequest({ headers }: IncomingMessage, tokens: Tokens | undefined, needs: Role): void {
  if (tokens) {
    const role = tokens.get(hashOf(/^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1] ?? ""));
    if (!role) throw new RequestError("unauthenticated", "a token from the collector's --reader-token-file is needed");
    demand(role, needs);
    return;
  }
  const host = (headers.host ?? "").toLowerCase();
  if (!isLoopback(host.replace(/:\d+$/, "").replace(/^\[|\]$/g, "")))
    throw new RequestError("forbidden", "without --reader-token-file, the collector answers only as localhost");
  if (headers.origin !== undefined && headers.origin !== `http://${host}`)
    throw new RequestError("forbidden", "another site's page may not call the collector");
}

export function admitCertificate(certificate: PeerCertificate | undefined, groups: Groups, needs: Role): void {
  const own: unknown[] = [certificate?.subject?.O].flat();
  const role = (["operator", "reader"] as const).find((it) => groups[it].some((group) => own.includes(group)));
  if (!role) throw new RequestError("forbidden", "the certificate is in none of --reader-groups and --operator-groups");
  demand(role, needs);
}
