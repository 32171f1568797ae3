import { type Emitter, type Problem, replaceFile } from "../base/index.js";
import { type Cloud, LinkError } from "../cloud/index.js";
import { type Bootstrap, type BootstrapTokens, idOf } from "./bootstrap-tokens.js";
import { type Attempt, type Job, type Planner, Setback } from "./certificate-manager.js";
import type { CertificateSpec } from "./certificate-spec.js";
import { discoverCa, hashMismatch, pinnedIn, tokenRejected, type Visit, verifiesServer } from "./discovery.js";
import { Issuance } from "./issuance.js";
import { type JoinedRoute, writeJoinedKubeconfig } from "./joined-kubeconfig.js";
import { hasExpired } from "./key-pair.js";
import type { NodeIdentity } from "./node-identity.js";

export interface ClientCertificateOptions {
  cloud: Cloud;
  visit: Visit;
  identity: NodeIdentity;
  tokens: BootstrapTokens;
  spec: CertificateSpec;
  pins: string[];
  /** Join with no hash where the CA is not known. */
  trustsToken: boolean;
  /** Written at a join, for tools that want to speak as the node. */
  kubeconfig: { path: string; route: JoinedRoute };
  report(problem: Problem | undefined): void;
}

/** What OpenSSL says of a certificate that no trusted CA signed. */
const UNKNOWN_AUTHORITY = /unable to (verify the first|get (local )?issuer)|self.signed certificate|signature failure/;

/** Joins with a bootstrap token while the node has no certificate that works, and renews the one that it has. */
export class ClientCertificate implements Planner {
  readonly kind = "client";
  readonly events: Pick<Emitter, "next">[];
  readonly issuance: Issuance;

  constructor(private readonly options: ClientCertificateOptions) {
    this.events = [options.cloud.linkChanged, options.tokens.posted, options.identity.changed];
    this.issuance = new Issuance(options.identity.own.pair);
  }

  async refresh(): Promise<void> {
    const { identity, tokens, report } = this.options;
    await identity.read();
    if (this.mustJoin()) await tokens.read();
    const problem = identity.problem() ?? this.untrustedServer();
    // Every join begins so. One that fails has a problem of its own.
    const isJoining = problem?.code === "certificate-missing" && tokens.candidates.length > 0;
    report(isJoining ? { ...problem, waiting: true } : problem);
  }

  renewAt(): number {
    return this.issuance.file.renewAt;
  }

  idleProblem(): undefined {}

  plan(): Job | undefined {
    const { cloud, identity, tokens, spec } = this.options;
    if (this.mustJoin()) {
      const { candidates, posts } = tokens;
      if (candidates.length === 0) return undefined;
      return { id: JSON.stringify([candidates, posts]), run: (attempt) => this.joinWithAny(candidates, attempt) };
    }
    const isDue = identity.reliesOnOwn && identity.own.current().cert && Date.now() >= this.renewAt();
    if (!isDue || cloud.link.state === "offline") return undefined;
    return { id: "renew", run: (attempt) => this.issuance.obtain(cloud, spec, "node", attempt) };
  }

  /** The server has the last word on a certificate, since this machine's clock may be wrong. */
  private mustJoin(): boolean {
    const { identity, cloud } = this.options;
    if (!identity.reliesOnOwn) return false;
    const { cert } = identity.own.current();
    const { link } = cloud;
    if (!cert) return true;
    if (link.state !== "offline") return false;
    // A hash that the hub's copy lacks is how an operator names the CA after a rotation that the node missed.
    const hasNewPin = (): boolean => this.options.pins.some((pin) => !pinnedIn(identity.own.ca ?? "", [pin]));
    return link.cause === "unauthorized" || hasExpired(cert) || (link.cause === "tls" && hasNewPin());
  }

  private untrustedServer(): Problem | undefined {
    const { identity, cloud } = this.options;
    const { link } = cloud;
    if (link.state !== "offline" || link.cause !== "tls" || !UNKNOWN_AUTHORITY.test(link.detail)) return undefined;
    const rejoin = identity.reliesOnOwn ? ", or start the hub with its hash and a new token" : "";
    return {
      code: "server-certificate-untrusted",
      message: `the API server's certificate is not signed by the CA in ${identity.caLocation} (${link.detail})`,
      hint: `if the cluster's CA was replaced, put the new one there${rejoin}; otherwise look for a device that intercepts TLS; the cache is kept`,
    };
  }

  private async joinWithAny(candidates: Bootstrap[], attempt: Attempt): Promise<void> {
    const rejections: Problem[] = [];
    for (const candidate of candidates) {
      try {
        return await this.join(candidate, attempt);
      } catch (error) {
        if (!(error instanceof Setback) || error.problem.code !== "bootstrap-token-rejected") throw error;
        rejections.push(error.problem);
        const message = rejections.map((each) => each.message).join("; ");
        if (rejections.length === candidates.length) throw new Setback({ ...error.problem, message });
      }
    }
  }

  private async join(bootstrap: Bootstrap, attempt: Attempt): Promise<void> {
    const { identity, visit, spec, kubeconfig } = this.options;
    const { token } = bootstrap;
    const { own } = identity;
    const ca = await this.trustedCa(bootstrap, attempt.signal);
    if (ca !== own.ca) await replaceFile(own.caPath, ca);
    await own.read();
    await writeJoinedKubeconfig(kubeconfig.path, kubeconfig.route, own.caPath, own.pair.path);
    try {
      await visit({ ca, token }, (cloud) => this.issuance.obtain(cloud, spec, idOf(token), attempt));
    } catch (error) {
      if (!(error instanceof LinkError) || error.failure !== "unauthorized") throw error;
      throw tokenRejected(token, "has expired or is unknown: the server answers 401 to it");
    }
  }

  private async trustedCa({ token, ca }: Bootstrap, signal: AbortSignal): Promise<string> {
    const { identity, pins, trustsToken, visit } = this.options;
    if (ca && !pinnedIn(ca, pins)) throw hashMismatch(ca, "the bootstrap file");
    // The hub's copy follows rotations and a bootstrap file does not, so the copy stays while it works.
    const known = [...new Set([identity.own.ca, ca, identity.givenTrust()?.ca])].filter(
      (each): each is string => each !== undefined && pinnedIn(each, pins) !== "",
    );
    for (const each of known) if (await verifiesServer(visit, each, signal)) return each;
    if (pins.length > 0 || (trustsToken && known.length === 0)) return discoverCa(visit, token, pins, signal);
    if (known.length > 0) throw new LinkError("tls", false, "no CA that the hub knows verifies the server");
    throw new Setback({
      code: "ca-unknown",
      message: "the hub has a bootstrap token, and no way to tell the cluster from an impostor",
      hint: "start the hub with --discovery-token-ca-cert-hash",
    });
  }
}
