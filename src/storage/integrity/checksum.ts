/** LevelDB does not check what it reads, so every record carries a checksum of its own. See docs/cache.md. */
import { crc32 } from "node:zlib";

const CHECKSUM_BYTES = 4;
const STAMP_BYTES = 6;
const HEAD_BYTES = CHECKSUM_BYTES + STAMP_BYTES;

export interface Unsealed {
  value: Buffer;
  /** Counts the store's writes. */
  stamp: number;
}

export function checksumOf(key: string, value: Buffer): number {
  return crc32(value, crc32(key));
}

export function seal(key: string, value: Buffer, stamp: number): Buffer {
  const sealed = Buffer.allocUnsafe(HEAD_BYTES + value.length);
  sealed.writeUIntBE(stamp, CHECKSUM_BYTES, STAMP_BYTES);
  value.copy(sealed, HEAD_BYTES);
  sealed.writeUInt32BE(checksumOf(key, sealed.subarray(CHECKSUM_BYTES)));
  return sealed;
}

/** Nothing if the record is missing or damaged. */
export function unseal(key: string, sealed: Buffer | undefined): Unsealed | undefined {
  if (!sealed || sealed.length < HEAD_BYTES) return undefined;
  if (sealed.readUInt32BE() !== checksumOf(key, sealed.subarray(CHECKSUM_BYTES))) return undefined;
  return { value: sealed.subarray(HEAD_BYTES), stamp: sealed.readUIntBE(CHECKSUM_BYTES, STAMP_BYTES) };
}
