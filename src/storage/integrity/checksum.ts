/** LevelDB does not check what it reads, so every record carries a checksum of its own. See docs/cache.md. */
import { crc32 } from "node:zlib";

const CHECKSUM_BYTES = 4;
const SEQUENCE_NUMBER_BYTES = 6;
const HEAD_BYTES = CHECKSUM_BYTES + SEQUENCE_NUMBER_BYTES;

export interface CheckedValue {
  value: Buffer;
  /** Counts the store's writes. */
  sequenceNumber: number;
}

export function checksumOf(key: string, value: Buffer): number {
  return crc32(value, crc32(key));
}

export function addChecksum(key: string, value: Buffer, sequenceNumber: number): Buffer {
  const sealed = Buffer.allocUnsafe(HEAD_BYTES + value.length);
  sealed.writeUIntBE(sequenceNumber, CHECKSUM_BYTES, SEQUENCE_NUMBER_BYTES);
  value.copy(sealed, HEAD_BYTES);
  sealed.writeUInt32BE(checksumOf(key, sealed.subarray(CHECKSUM_BYTES)));
  return sealed;
}

/** Nothing if the record is missing or damaged. */
export function verifyChecksum(key: string, sealed: Buffer | undefined): CheckedValue | undefined {
  if (!sealed || sealed.length < HEAD_BYTES) return undefined;
  if (sealed.readUInt32BE() !== checksumOf(key, sealed.subarray(CHECKSUM_BYTES))) return undefined;
  return {
    value: sealed.subarray(HEAD_BYTES),
    sequenceNumber: sealed.readUIntBE(CHECKSUM_BYTES, SEQUENCE_NUMBER_BYTES),
  };
}
