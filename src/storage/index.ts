
export { EncryptedStore } from "./encryption/encrypted-store.js";
export { readKeyFile } from "./encryption/key-file.js";
export { Keyring, NO_KEY, WrongKey, keyIdOf } from "./encryption/keyring.js";
export { assertUnlocks } from "./encryption/label.js";
export { rekeyCache, removeCopies } from "./encryption/rekey.js";
export { ROOM_TO_REOPEN_BYTES, STORE_NAMES, type Stores, type WrapStore, cacheLayout, diskStores } from "./folder.js";
export { unseal } from "./integrity/checksum.js";
export { FailedKeysFile } from "./integrity/failed-keys-file.js";
export { type FailedKey, FailedKeys, type Holder } from "./integrity/failed-keys.js";
export { evidenceIn } from "./integrity/write-manifest.js";
export { assertUnused } from "./leveldb/database.js";
export type { Records } from "./leveldb/reader.js";
export { namesIn } from "./leveldb/verify.js";
export { Kept } from "./persisted-value.js";
export { Shelf, type ShelfBounds, type Shelved } from "./record-table.js";
export { openToRead } from "./store-opening.js";
export { type Findings, type Store, StoreFault, type Visit, type Write, noStore } from "./store.js";
