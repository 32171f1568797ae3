/** Access control. A reader may read the fleet. An operator may also refresh, check and retire nodes. */
import { createHash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { BlockList, isIP } from "node:net";
import type { PeerCertificate } from "node:tls";
import { InputError } from "../base/index.js";
import { RequestError } from "./request-error.js";

export type Role = "reader" | "operator";
/** Roles by the hash of their token, so that the time of a lookup reveals nothing about a token. */
export type Tokens = Map<string, Role>;
export type Groups = Record<Role, string[]>;

/** A token of this length cannot be guessed, even if it has only hexadecimal digits. */
const MIN_TOKEN_LENGTH = 16;
const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

export function isLoopback(host: string): boolean {
  return host === "localhost" || (isIP(host) > 0 && LOOPBACK.check(host, isIP(host) === 6 ? "ipv6" : "ipv4"));
}

const hashOf = (token: string): string => createHash("sha256").update(token).digest("hex");

/** Each line has a token and an optional role. An error gives the line's number, never its text. */
export function parseTokens(text: string, path: string): Tokens {
  const tokens: Tokens = new Map();
  for (const [index, line] of text.split("\n").entries()) {
    const [token = "", role = "reader", ...more] = line.trim().split(/[\s,]+/);
    if (token === "" || token.startsWith("#")) continue;
    const where = `line ${index + 1} of ${path}`;
    if (token.length < MIN_TOKEN_LENGTH || !/^[!-~]+$/.test(token)) {
      const cause = `the token on ${where} is not ${MIN_TOKEN_LENGTH} or more ASCII characters`;
      throw new InputError(cause, "make one with `openssl rand -hex 32`");
    }
    if ((role !== "reader" && role !== "operator") || more.length > 0)
      throw new InputError(`${where} is not valid`, "write a token, optionally followed by the word operator");
    tokens.set(hashOf(token), role);
  }
  return tokens;
}

function requireRole(role: Role, required: Role): void {
  if (required === "operator" && role !== required) throw new RequestError("forbidden", "only an operator may do that");
}

/** Without `tokens` the port is on loopback, where the only threat is another site's page in the user's browser. */
export function authorizeRequest({ headers }: IncomingMessage, tokens: Tokens | undefined, required: Role): void {
  if (tokens) {
    const role = tokens.get(hashOf(/^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1] ?? ""));
    if (!role) throw new RequestError("unauthenticated", "a token from the collector's --reader-token-file is needed");
    requireRole(role, required);
    return;
  }
  const host = (headers.host ?? "").toLowerCase();
  if (!isLoopback(host.replace(/:\d+$/, "").replace(/^\[|\]$/g, "")))
    throw new RequestError("forbidden", "without --reader-token-file, the collector answers only as localhost");
  if (headers.origin !== undefined && headers.origin !== `http://${host}`)
    throw new RequestError("forbidden", "another site's page may not call the collector");
}

export function authorizeCertificate(certificate: PeerCertificate | undefined, groups: Groups, required: Role): void {
  const organizations: unknown[] = [certificate?.subject?.O].flat();
  const role = (["operator", "reader"] as const).find((it) =>
    groups[it].some((group) => organizations.includes(group)),
  );
  if (!role) throw new RequestError("forbidden", "the certificate is in none of --reader-groups and --operator-groups");
  requireRole(role, required);
}
