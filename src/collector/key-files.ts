import { isDeepStrictEqual } from "node:util";
import { Emitter, messageOf, type Problems, readTextFile, sleep } from "../base/index.js";
import { certificatesIn, keyPairIn, type Pem } from "../cloud/index.js";
import { parseTokens, type Tokens } from "./access.js";
import type { ServingTls } from "./entrance.js";

/** By flag. The tokens' may be empty. */
export type KeyPaths = Record<
  "tls-cert-file" | "tls-private-key-file" | "client-ca-file" | "reader-token-file",
  string
>;

interface Keys {
  tls: ServingTls;
  tokens: Tokens | undefined;
}

/** Polling sees the swapped symbolic links of a mounted Secret, which file events miss. The files are tiny. */
const REREAD_MS = 3_000;
const UNREADABLE = "collector-keys-unreadable";

/** The collector's certificates and tokens. New ones are taken up as it runs; with a bad file, the last good ones stay. */
export class KeyFiles {
  readonly tlsChanged = new Emitter<[ServingTls]>();

  private constructor(
    private readonly paths: KeyPaths,
    public current: Keys,
  ) {}

  static async open(paths: KeyPaths): Promise<KeyFiles> {
    return new KeyFiles(paths, { tls: await readTls(paths), tokens: await readTokens(paths) });
  }

  async run(problems: Problems, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await sleep(REREAD_MS, signal);
      const before = this.current;
      const faults: string[] = [];
      const keeping =
        <Value>(value: Value) =>
        (error: unknown): Value => {
          faults.push(messageOf(error));
          return value;
        };
      // Apart, so that a damaged certificate does not keep a withdrawn token alive.
      const tls = await readTls(this.paths).catch(keeping(before.tls));
      this.current = { tls, tokens: await readTokens(this.paths).catch(keeping(before.tokens)) };
      if (!isDeepStrictEqual(tls, before.tls)) this.tlsChanged.emit(tls);
      const hint = "mend the file; until then the collector keeps what it last read";
      if (faults.length > 0) problems.report({ code: UNREADABLE, message: faults.join("; "), hint });
      else problems.clear(UNREADABLE);
    }
  }
}

async function readTls(paths: KeyPaths): Promise<ServingTls> {
  const pem = async (flag: keyof KeyPaths, what: string): Promise<Pem> => ({
    text: await readTextFile(paths[flag], what, `check --${flag}`),
    origin: paths[flag],
  });
  return {
    ...keyPairIn(await pem("tls-cert-file", "the serving certificate"), await pem("tls-private-key-file", "the key")),
    clientCa: certificatesIn(await pem("client-ca-file", "the nodes' authority")),
  };
}

async function readTokens({ "reader-token-file": path }: KeyPaths): Promise<Tokens | undefined> {
  return path ? parseTokens(await readTextFile(path, "the tokens", "check --reader-token-file"), path) : undefined;
}
