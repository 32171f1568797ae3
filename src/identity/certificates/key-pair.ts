import { X509Certificate } from "node:crypto";
import { Listeners } from "../../base/listeners.js";

/** A certificate chain and its key, in PEM. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** The pair in use, which may be replaced at any time. */
export class HeldPair {
  readonly changed = new Listeners();

  constructor(private pair?: KeyPair) {}

  current(): KeyPair | undefined {
    return this.pair;
  }

  replace(pair: KeyPair): void {
    if (pair.cert === this.pair?.cert) return;
    this.pair = pair;
    this.changed.emit();
  }
}

/** In milliseconds since 1970. */
export function validityOf(cert: string): { from: number; to: number } {
  const { validFrom, validTo } = new X509Certificate(cert);
  return { from: Date.parse(validFrom), to: Date.parse(validTo) };
}

export function hasExpired(cert: string, now = Date.now()): boolean {
  return now > validityOf(cert).to;
}

export function expiryOf(cert: string): string {
  return new Date(validityOf(cert).to).toISOString();
}
