/** Takes the token out of a TokenRequest's answer, so that the rest can be compressed without it. */
import { createHash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { WireError } from "../kube/index.js";
import { type Fields, pack, sized } from "./messages.js";

/** A token is several hundred such characters. Any other run of them is taken out too, which does no harm. */
const TOKEN = /[\w.-]{200,}/g;

const BEARER = "Bearer ";
export const REFERENCE_BYTES = 16;

/**
 * The tokens that the gateway has just carried to one node. A hub uses each new token at once, to learn its user, and
 * then names it by a hash. The gateway must keep them for longer than the hub.
 */
export class IssuedTokens {
  private readonly byHash: LRUCache<string, string>;

  constructor(bounds: { max: number; ttl: number }) {
    this.byHash = new LRUCache({ ...bounds, ttlAutopurge: true });
  }

  addFrom(answer: Buffer): void {
    for (const [token] of answer.toString("latin1").matchAll(TOKEN))
      this.byHash.set(hashOf(BEARER + token), BEARER + token);
  }

  referenceTo(authorization: string): Buffer | undefined {
    const hash = hashOf(authorization);
    return this.byHash.has(hash) ? Buffer.from(hash, "hex") : undefined;
  }

  authorizationFor(reference: Buffer): string | undefined {
    return this.byHash.get(reference.toString("hex"));
  }

  clear(): void {
    this.byHash.clear();
  }
}

function hashOf(authorization: string): string {
  return createHash("sha256")
    .update(authorization)
    .digest("hex")
    .slice(0, 2 * REFERENCE_BYTES);
}

/** Returns undefined if the answer shows no token, and so may hold one of another form. */
export function splitTokens(body: Buffer): { rest: Buffer; tokens: Buffer } | undefined {
  const text = body.toString("latin1");
  const found = [...text.matchAll(TOKEN)];
  if (found.length === 0) return undefined;
  const tokens = found.map(({ 0: token, index }) => {
    const parts = token.split(".");
    return pack(index, parts.length, Buffer.concat(parts.map(packPart)));
  });
  return { rest: Buffer.from(text.replace(TOKEN, ""), "latin1"), tokens: Buffer.concat(tokens) };
}

export function joinTokens(rest: Buffer, tokens: Fields): Buffer {
  const parts: Buffer[] = [];
  let [taken, length] = [0, 0];
  while (!tokens.isAtEnd) {
    const gap = tokens.number() - length;
    if (gap < 0) throw new WireError("two tokens overlap");
    const texts: string[] = [];
    for (let count = tokens.number(); count > 0; count--) {
      const encoding = tokens.number() ? "base64url" : "latin1";
      texts.push(tokens.sized().toString(encoding));
    }
    const token = Buffer.from(texts.join("."), "latin1");
    parts.push(rest.subarray(taken, taken + gap), token);
    taken += gap;
    length += gap + token.length;
  }
  return Buffer.concat([...parts, rest.subarray(taken)]);
}

/** Base64 is sent as its bytes. That takes three quarters of its length, whatever it holds. */
function packPart(part: string): Buffer {
  const bytes = Buffer.from(part, "base64url");
  return bytes.toString("base64url") === part ? pack(1, sized(bytes)) : pack(0, sized(Buffer.from(part, "latin1")));
}
