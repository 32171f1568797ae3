import { flag } from "../base/index.js";

export const encryptionFlags = {
  "cache-key-file": flag.text("FILE", "Keys for the cache, one a line. The first encrypts it, and any decrypts it."),
};
