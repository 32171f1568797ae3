import { isDeepStrictEqual } from "node:util";
import { Emitter, type Problem, readTextFile } from "../base/index.js";
import { type Credentials, certificatesIn, type NodeCredentials, validityProblem } from "../cloud/index.js";
import { NEW_TOKEN_HINT } from "./bootstrap-tokens.js";
import type { CaBundle } from "./ca-bundle.js";
import { hasExpired } from "./key-pair.js";
import { PairFile } from "./pair-file.js";

/** A CA and a client certificate on disk. The last good ones stay while a file is bad. */
export class CredentialFiles {
  readonly pair: PairFile;
  ca: string | undefined;
  private caText = "";
  private caChangedAt = 0;

  constructor(
    readonly caPath: string,
    pairPath: string,
  ) {
    this.pair = new PairFile(pairPath, () => ({ ca: this.ca, changedAt: this.caChangedAt }));
  }

  async read(): Promise<void> {
    await this.pair.read();
    try {
      const text = await readTextFile(this.caPath, "the CA", "restore it");
      if (text === this.caText) return;
      this.ca = certificatesIn({ text, origin: this.caPath });
      if (this.caText) this.caChangedAt = Date.now();
      this.caText = text;
    } catch {
      // `current` names a CA that was never read.
    }
  }

  current(): Credentials {
    const { ca } = this;
    const pair = this.pair.held.current();
    if (!pair) return { ca, lacking: this.pair.fault ?? `the node has no client certificate in ${this.pair.path}` };
    return ca ? { ca, ...pair } : { lacking: `${this.caPath} does not hold the cluster's CA` };
  }
}

/** Credentials that someone else keeps: a kubeconfig's, or kubelet's files. */
export type Given = { kubeconfig: NodeCredentials } | { kubelet: CredentialFiles };

/** The node's credentials: those given, unless they are missing or expired and the hub has a certificate of its own. */
export class NodeIdentity implements NodeCredentials {
  readonly changed = new Emitter();
  /** Whether it falls to the hub to get the node a certificate, and to renew it. */
  reliesOnOwn = false;
  private chosen: Credentials = {};
  private caChangedAt = 0;

  constructor(
    readonly own: CredentialFiles,
    private readonly given: Given | undefined,
  ) {
    own.pair.held.changed.add(() => this.choose());
    if (given && "kubeconfig" in given) given.kubeconfig.changed.add(() => this.choose());
  }

  current(): Credentials {
    return this.chosen;
  }

  bundle(): CaBundle {
    return { ca: this.chosen.ca, changedAt: this.caChangedAt };
  }

  /** Where an operator puts another CA. */
  get caLocation(): string {
    if (this.reliesOnOwn && this.own.current().cert) return this.own.caPath;
    return this.given && "kubeconfig" in this.given ? "the kubeconfig" : (this.kubelet ?? this.own).caPath;
  }

  /** What the given credentials trust, which a join need not discover. */
  givenTrust(): Credentials | undefined {
    const { ca, insecureSkipTlsVerify } = this.givenCredentials() ?? {};
    return ca && !insecureSkipTlsVerify ? { ca } : undefined;
  }

  async read(): Promise<void> {
    await this.own.read();
    await this.kubelet?.read();
    this.choose();
  }

  /** A kubeconfig's problems are reported by its own reader. */
  problem(): Problem | undefined {
    if (this.given && "kubeconfig" in this.given) return undefined;
    const { cert, lacking } = this.chosen;
    const { path, fault } = (this.kubelet ?? this.own).pair;
    const hint = `${NEW_TOKEN_HINT}, or put a certificate and its key in ${path}; the cache is kept`;
    if (!cert) return { code: "certificate-missing", message: lacking ?? "", hint };
    const dates = validityProblem(cert, path, new Date());
    if (dates) return hasExpired(cert) ? { ...dates, hint } : dates;
    if (!fault) return undefined;
    return { code: "credentials-unreadable", message: fault, hint: "mend the file before the hub next starts" };
  }

  private get kubelet(): CredentialFiles | undefined {
    return this.given && "kubelet" in this.given ? this.given.kubelet : undefined;
  }

  private givenCredentials(): Credentials | undefined {
    return this.given && ("kubelet" in this.given ? this.given.kubelet : this.given.kubeconfig).current();
  }

  private choose(): void {
    const given = this.givenCredentials();
    const own = this.own.current();
    this.reliesOnOwn = !given || Boolean(given.lacking) || (given.cert !== undefined && hasExpired(given.cert));
    const next = !given || (this.reliesOnOwn && own.cert) ? own : given;
    if (isDeepStrictEqual(next, this.chosen)) return;
    if (this.chosen.ca && next.ca !== this.chosen.ca) this.caChangedAt = Date.now();
    this.chosen = next;
    this.changed.emit();
  }
}
