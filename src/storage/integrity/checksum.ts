/** LevelDB does not check what it reads, so every record carries a checksum of its own. See docs/internals/cache.md. */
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
  const checksummed = Buffer.allocUnsafe(HEAD_BYTES + value.length);
  checksummed.writeUIntBE(sequenceNumber, CHECKSUM_BYTES, SEQUENCE_NUMBER_BYTES);
  value.copy(checksummed, HEAD_BYTES);
  checksummed.writeUInt32BE(checksumOf(key, checksummed.subarray(CHECKSUM_BYTES)));
  return checksummed;
}

/** Returns undefined if the record is missing or damaged. */
export function verifyChecksum(key: string, checksummed: Buffer | undefined): CheckedValue | undefined {
  if (!checksummed || checksummed.length < HEAD_BYTES) return undefined;
  if (checksummed.readUInt32BE() !== checksumOf(key, checksummed.subarray(CHECKSUM_BYTES))) return undefined;
  return {
    value: checksummed.subarray(HEAD_BYTES),
    sequenceNumber: checksummed.readUIntBE(CHECKSUM_BYTES, SEQUENCE_NUMBER_BYTES),
  };
}
