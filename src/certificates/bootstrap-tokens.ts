import { Emitter, InputError, Mutex, replaceFile } from "../base/index.js";
import { type Kubeconfig, loadKubeconfig } from "../cloud/index.js";
import { kubeconfigText } from "./joined-kubeconfig.js";

export const TOKEN_FORMAT = "give it as `kubeadm token create` prints it: 6 letters or digits, a dot, and 16 more";
export const NEW_TOKEN_HINT =
  'make a token with `kubeadm token create`, and POST {"jointoken":"TOKEN"} to /v1/token on the management port';

export function isBootstrapToken(text: unknown): text is string {
  return typeof text === "string" && /^[a-z0-9]{6}\.[a-z0-9]{16}$/.test(text);
}

/** Returns the token's ID, which is not secret. */
export function tokenIdOf(token: string): string {
  return token.slice(0, 6);
}

export interface Bootstrap {
  token: string;
  /** The CA from a bootstrap kubeconfig, if there is one. */
  ca?: string | undefined;
}

export async function loadBootstrapFile(path: string): Promise<Kubeconfig & Bootstrap> {
  const file = await loadKubeconfig(path);
  const { token, ca } = file.credentials;
  if (!isBootstrapToken(token)) throw new InputError(`${path} holds no bootstrap token`, TOKEN_FORMAT);
  return { ...file, token, ca };
}

/** The bootstrap tokens for a join: the last one posted to `/v1/token`, the bootstrap file's, and `--join-token`. */
export class BootstrapTokens {
  readonly posted = new Emitter();
  /** The tokens in the order in which they are tried. */
  candidates: Bootstrap[] = [];
  /** Counts the posts, so that posting the same token again starts a new attempt. */
  posts = 0;
  private readonly mutex = new Mutex();

  constructor(private readonly sources: { postedFile: string; file: string; flag: string; server: string }) {}

  async read(): Promise<void> {
    const { postedFile, file, flag } = this.sources;
    const paths = file ? [postedFile, file] : [postedFile];
    const files = await Promise.all(paths.map((path) => loadBootstrapFile(path).catch(() => undefined)));
    const ca = files.findLast((each) => each?.ca)?.ca;
    const tokens = new Set([...files.map((each) => each?.token), flag]);
    this.candidates = [...tokens].filter(isBootstrapToken).map((token) => ({ token, ca }));
  }

  async post(token: string): Promise<void> {
    await this.mutex.run(() => this.write(token));
    this.posts++;
    this.posted.emit();
  }

  private async write(token: string): Promise<void> {
    const { postedFile, server } = this.sources;
    // This file may also be --bootstrap-file, so its CA must be kept.
    const ca = (await loadBootstrapFile(postedFile).catch(() => undefined))?.ca;
    const cluster = { server, "certificate-authority-data": ca && Buffer.from(ca).toString("base64") };
    await replaceFile(postedFile, kubeconfigText(cluster, { token }));
  }
}
