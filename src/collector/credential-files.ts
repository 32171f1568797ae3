import { isDeepStrictEqual } from "node:util";
import { Emitter, messageOf, type Problems, readTextFile, sleep } from "../base/index.js";
import { certificatesIn, keyPairIn, type Pem } from "../cloud/index.js";
import { parseTokens, type Tokens } from "./access.js";
import type { ServingTls } from "./tls-acceptor.js";

/** Paths by flag name. The token file's path may be empty. */
export type CredentialPaths = Record<
  "tls-cert-file" | "tls-private-key-file" | "client-ca-file" | "reader-token-file",
  string
>;

interface Credentials {
  tls: ServingTls;
  tokens: Tokens | undefined;
}

/** The files are small, so they are polled. File events miss the swapped symbolic links of a mounted Secret. */
const RELOAD_INTERVAL_MS = 3_000;
const UNREADABLE = "collector-keys-unreadable";

/** The collector's certificates and tokens, reloaded while it runs. If a file is bad, its last good content stays. */
export class CredentialFiles {
  readonly tlsChanged = new Emitter<[ServingTls]>();

  private constructor(
    private readonly paths: CredentialPaths,
    public current: Credentials,
  ) {}

  static async open(paths: CredentialPaths): Promise<CredentialFiles> {
    return new CredentialFiles(paths, { tls: await readTls(paths), tokens: await readTokens(paths) });
  }

  async run(problems: Problems, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await sleep(RELOAD_INTERVAL_MS, signal);
      const before = this.current;
      const errors: string[] = [];
      const fallBackTo =
        <Value>(value: Value) =>
        (error: unknown): Value => {
          errors.push(messageOf(error));
          return value;
        };
      // They are read separately, so that a damaged certificate does not keep a revoked token valid.
      const tls = await readTls(this.paths).catch(fallBackTo(before.tls));
      this.current = { tls, tokens: await readTokens(this.paths).catch(fallBackTo(before.tokens)) };
      if (!isDeepStrictEqual(tls, before.tls)) this.tlsChanged.emit(tls);
      const hint = "fix the file; until then the collector keeps what it last read";
      if (errors.length > 0) problems.report({ code: UNREADABLE, message: errors.join("; "), hint });
      else problems.clear(UNREADABLE);
    }
  }
}

async function readTls(paths: CredentialPaths): Promise<ServingTls> {
  const pem = async (flag: keyof CredentialPaths, what: string): Promise<Pem> => ({
    text: await readTextFile(paths[flag], what, `check --${flag}`),
    origin: paths[flag],
  });
  return {
    ...keyPairIn(await pem("tls-cert-file", "the serving certificate"), await pem("tls-private-key-file", "the key")),
    clientCa: certificatesIn(await pem("client-ca-file", "the nodes' CA")),
  };
}

async function readTokens({ "reader-token-file": path }: CredentialPaths): Promise<Tokens | undefined> {
  return path ? parseTokens(await readTextFile(path, "the tokens", "check --reader-token-file"), path) : undefined;
}
