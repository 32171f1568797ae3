/** Checksummed records on disk, in LevelDB, with repair and encryption. */
export { EncryptedStore } from "./encryption/encrypted-store.js";
export { readKeyFile } from "./encryption/key-file.js";
export { Keyring, keyIdOf, NO_KEY, WrongKey } from "./encryption/keyring.js";
export { assertUnlocks } from "./encryption/label.js";
export { rekeyCache, removeCopies } from "./encryption/rekey.js";
export { cacheLayout, diskStores, ROOM_TO_REOPEN_BYTES, STORE_NAMES, type Stores, type WrapStore } from "./folder.js";
export { verifyChecksum } from "./integrity/checksum.js";
export { FailedKeys } from "./integrity/failed-keys.js";
export { type FailedKey, FailedKeysFile, type StaleCopyStore } from "./integrity/failed-keys-file.js";
export { loadWriteManifest } from "./integrity/write-manifest.js";
export { CALLER_PREFIX, hashKey, isCallerKey, isJournalKey, JOURNAL_TABLE, TABLE_PREFIX, VIEW_PREFIX } from "./keys.js";
export { assertUnused } from "./leveldb/database.js";
export type { Records } from "./leveldb/reader.js";
export { namesIn } from "./leveldb/verify.js";
export { PersistedValue } from "./persisted-value.js";
export { RecordTable, type StoredRecord, type TableBounds, TIME_BYTES } from "./record-table.js";
export { type Findings, noStore, type Store, StoreFault, type Visit, type Write } from "./store.js";
export { openToRead } from "./store-opening.js";
