/** Parses `--cache-key-file`. No error message quotes its contents. See docs/guide/security.md. */
import { decodeText, InputError, readSmallFile } from "../../base/index.js";
import { KEY_BYTES, type Key, Keyring, NO_KEY } from "./keyring.js";

/** A rotation needs two keys. A file with more than this is probably the wrong file. */
const MAX_KEYS = 16;
const MAKE_ONE = `make a key with \`head -c ${KEY_BYTES} /dev/urandom | base64\``;

/** With no path, nothing is encrypted. */
export async function readKeyFile(path: string): Promise<Keyring> {
  if (!path) return new Keyring([NO_KEY]);
  const bytes = await readSmallFile(path, "the cache's key file", `put it back, or for a new cache ${MAKE_ONE}`);
  // This is a raw key: no key in base64 or hex is this short.
  if (bytes.length === KEY_BYTES) return new Keyring([bytes], path);
  const keys = decodeText(bytes)
    .split("\n")
    .flatMap((line, index): Key[] => {
      const text = line.replace(/#.*/, "").trim();
      const key = text === NO_KEY ? NO_KEY : decodeKey(text);
      if (key || !text) return key ? [key] : [];
      throw new InputError(`line ${index + 1} of ${path} is not ${KEY_BYTES} or more bytes in base64 or hex`, MAKE_ONE);
    });
  if (keys.length === 0) throw new InputError(`${path} holds no key`, MAKE_ONE);
  if (keys.length > MAX_KEYS)
    throw new InputError(`${path} holds more than ${MAX_KEYS} keys`, "keep the new one, and the one that is in use");
  return new Keyring(keys, path);
}

function decodeKey(text: string): Buffer | undefined {
  const encoding = /^([0-9a-f]{2})+$/i.test(text) ? "hex" : /^[\w+/-]+={0,2}$/.test(text) ? "base64" : undefined;
  const key = encoding && Buffer.from(text, encoding);
  return key && key.length >= KEY_BYTES ? key : undefined;
}
