/** Encrypts and decrypts the stores' values. docs/internals/cache.md has the format. */
import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";
import { InputError } from "../../base/index.js";

export const KEY_BYTES = 32;
/** The key ID of values that are not encrypted. */
export const NO_KEY = "none";
export type Key = Buffer | typeof NO_KEY;

/**
 * The first byte of an encrypted value, and the format's version. A plain value is JSON or starts with a non-negative
 * number, so it never starts with this byte.
 */
const MARK = 0xe1;
const OFFSET = { id: 1, salt: 5, nonce: 17, text: 29 };
const TAG_BYTES = 16;
const CIPHER = "aes-256-gcm";
/** There is one subkey for each run of the hub that left a record. An evicted one is derived again. */
const MAX_SUBKEYS = 256;

/** The ID of the key that a value is encrypted with. */
export function keyIdOf(stored: Buffer): string {
  return stored[0] === MARK ? stored.toString("hex", OFFSET.id, OFFSET.salt) : NO_KEY;
}

function derive(key: Buffer, salt: Buffer, purpose: string, bytes: number): Buffer {
  return Buffer.from(hkdfSync("sha256", key, salt, `edgehub cache ${purpose}`, bytes));
}

function idOf(key: Key): string {
  return key === NO_KEY ? NO_KEY : derive(key, Buffer.alloc(0), "key id", OFFSET.salt - OFFSET.id).toString("hex");
}

/** The cache is encrypted with a key that was not given. */
export class WrongKey extends InputError {}

/** The first key encrypts, and all of them decrypt. */
export class Keyring {
  readonly currentId: string;
  private readonly keys: Map<string, Key>;
  /** Each run encrypts with its own subkey, so that a fleet with one key file never exhausts the nonces. */
  private readonly salt = randomBytes(OFFSET.nonce - OFFSET.salt);
  private readonly subkeys = new LRUCache<string, Buffer>({ max: MAX_SUBKEYS });

  constructor(
    keys: Key[],
    private readonly file?: string,
  ) {
    this.keys = new Map(keys.map((key) => [idOf(key), key]));
    this.currentId = idOf(keys[0] ?? NO_KEY);
  }

  /** Throws `WrongKey` unless it can read what was written with that key. */
  assertHas(id: string, folder: string): void {
    if (id === NO_KEY || this.keys.has(id)) return;
    const orPurge = "if it is lost, run `edgehub cache purge --all --force`; nothing was changed";
    const encrypted = `the cache in ${folder} is encrypted with key ${id}`;
    if (!this.file)
      throw new WrongKey(`${encrypted}, and no key is given`, `give it in --cache-key-file, or ${orPurge}`);
    throw new WrongKey(
      `wrong key: ${encrypted}, and ${this.file} holds ${[...this.keys.keys()].join(", ")}`,
      `add the cache's key to that file as its last line, or ${orPurge}`,
    );
  }

  /** `place` is the record's key in the store. The value decrypts nowhere else. */
  encrypt(place: string, value: Buffer): Buffer {
    if (this.currentId === NO_KEY || value.length === 0) return value;
    const nonce = randomBytes(OFFSET.text - OFFSET.nonce);
    const head = Buffer.concat([Buffer.of(MARK), Buffer.from(this.currentId, "hex"), this.salt, nonce]);
    const cipher = createCipheriv(CIPHER, this.subkeyFor(head), nonce).setAAD(Buffer.from(place));
    return Buffer.concat([head, cipher.update(value), cipher.final(), cipher.getAuthTag()]);
  }

  /** Returns a plain value unchanged, and undefined if the key is unknown or authentication fails. */
  decrypt(place: string, stored: Buffer): Buffer | undefined {
    if (stored[0] !== MARK) return stored;
    if (stored.length < OFFSET.text + TAG_BYTES) return undefined;
    try {
      const decipher = createDecipheriv(CIPHER, this.subkeyFor(stored), stored.subarray(OFFSET.nonce, OFFSET.text));
      decipher.setAAD(Buffer.from(place)).setAuthTag(stored.subarray(-TAG_BYTES));
      const value = decipher.update(stored.subarray(OFFSET.text, -TAG_BYTES));
      decipher.final();
      return value;
    } catch {
      return undefined;
    }
  }

  private subkeyFor(head: Buffer): Buffer {
    const name = head.toString("latin1", OFFSET.id, OFFSET.nonce);
    const known = this.subkeys.get(name);
    if (known) return known;
    const key = this.keys.get(keyIdOf(head));
    if (!Buffer.isBuffer(key)) throw new Error("the key is unknown");
    const subkey = derive(key, head.subarray(OFFSET.salt, OFFSET.nonce), "records", KEY_BYTES);
    this.subkeys.set(name, subkey);
    return subkey;
  }
}
