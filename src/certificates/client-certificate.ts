import { type Emitter, type Problem, replaceFile } from "../base/index.js";
import { type Cloud, LinkError } from "../cloud/index.js";
import { type Bootstrap, type BootstrapTokens, tokenIdOf } from "./bootstrap-tokens.js";
import { type Job, type JobContext, type Planner, ProblemError } from "./certificate-manager.js";
import type { CertificateSpec } from "./certificate-spec.js";
import { discoverCa, hashMismatch, pinnedIn, tokenRejected, verifiesServer } from "./discovery.js";
import { Issuance } from "./issuance.js";
import { type JoinedRoute, writeJoinedKubeconfig } from "./joined-kubeconfig.js";
import { hasExpired } from "./key-pair.js";
import type { NodeIdentity } from "./node-identity.js";
import type { WithLink } from "./temporary-link.js";

export interface ClientCertificateOptions {
  cloud: Cloud;
  withLink: WithLink;
  identity: NodeIdentity;
  tokens: BootstrapTokens;
  spec: CertificateSpec;
  /** The hashes from `--discovery-token-ca-cert-hash`. */
  pins: string[];
  /** Allows a join without a CA hash when no CA is known. */
  skipCaVerification: boolean;
  /** The kubeconfig that a join writes, for tools that authenticate as the node. */
  kubeconfig: { path: string; route: JoinedRoute };
  report(problem: Problem | undefined): void;
}

/** Matches OpenSSL's errors for a certificate that no trusted CA signed. */
const UNKNOWN_AUTHORITY = /unable to (verify the first|get (local )?issuer)|self.signed certificate|signature failure/;

/** Joins with a bootstrap token while the node has no working client certificate, and otherwise renews it. */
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
    const problem = identity.problem() ?? this.untrustedServerProblem();
    // A missing certificate is normal during a join. A join that fails reports its own problem.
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
      return { id: JSON.stringify([candidates, posts]), run: (context) => this.joinWithAny(candidates, context) };
    }
    const isDue = identity.managesCertificate && identity.own.current().cert && Date.now() >= this.renewAt();
    if (!isDue || cloud.link.state === "offline") return undefined;
    return { id: "renew", run: (context) => this.issuance.obtain(cloud, spec, "node", context) };
  }

  /** An expired certificate causes a join only while the link is down, because this machine's clock may be wrong. */
  private mustJoin(): boolean {
    const { identity, cloud } = this.options;
    if (!identity.managesCertificate) return false;
    const { cert } = identity.own.current();
    const { link } = cloud;
    if (!cert) return true;
    if (link.state !== "offline") return false;
    // After a CA rotation that the node missed, the operator gives the new CA's hash, which the stored bundle lacks.
    const hasNewPin = (): boolean => this.options.pins.some((pin) => !pinnedIn(identity.own.ca ?? "", [pin]));
    return link.cause === "unauthorized" || hasExpired(cert) || (link.cause === "tls" && hasNewPin());
  }

  private untrustedServerProblem(): Problem | undefined {
    const { identity, cloud } = this.options;
    const { link } = cloud;
    if (link.state !== "offline" || link.cause !== "tls" || !UNKNOWN_AUTHORITY.test(link.detail)) return undefined;
    const rejoin = identity.managesCertificate ? ", or start the hub with its hash and a new token" : "";
    return {
      code: "server-certificate-untrusted",
      message: `the API server's certificate is not signed by the CA in ${identity.caLocation} (${link.detail})`,
      hint: `if the cluster's CA was replaced, put the new one there${rejoin}; otherwise look for a device that intercepts TLS; the cache is kept`,
    };
  }

  private async joinWithAny(candidates: Bootstrap[], context: JobContext): Promise<void> {
    const rejections: Problem[] = [];
    for (const candidate of candidates) {
      try {
        return await this.join(candidate, context);
      } catch (error) {
        if (!(error instanceof ProblemError) || error.problem.code !== "bootstrap-token-rejected") throw error;
        rejections.push(error.problem);
        const message = rejections.map((each) => each.message).join("; ");
        if (rejections.length === candidates.length) throw new ProblemError({ ...error.problem, message });
      }
    }
  }

  private async join(bootstrap: Bootstrap, context: JobContext): Promise<void> {
    const { identity, withLink, spec, kubeconfig } = this.options;
    const { token } = bootstrap;
    const { own } = identity;
    const ca = await this.trustedCa(bootstrap, context.signal);
    if (ca !== own.ca) await replaceFile(own.caPath, ca);
    await own.read();
    await writeJoinedKubeconfig(kubeconfig.path, kubeconfig.route, own.caPath, own.pair.path);
    try {
      await withLink({ ca, token }, (cloud) => this.issuance.obtain(cloud, spec, tokenIdOf(token), context));
    } catch (error) {
      if (!(error instanceof LinkError) || error.failure !== "unauthorized") throw error;
      throw tokenRejected(token, "has expired or is unknown: the server answers 401 to it");
    }
  }

  private async trustedCa({ token, ca }: Bootstrap, signal: AbortSignal): Promise<string> {
    const { identity, pins, skipCaVerification, withLink } = this.options;
    if (ca && !pinnedIn(ca, pins)) throw hashMismatch(ca, "the bootstrap file");
    // The stored bundle is tried first, because it follows CA rotations and a bootstrap file does not.
    const known = [...new Set([identity.own.ca, ca, identity.externalCa()])].filter(
      (each): each is string => each !== undefined && pinnedIn(each, pins) !== "",
    );
    for (const each of known) if (await verifiesServer(withLink, each, signal)) return each;
    if (pins.length > 0 || (skipCaVerification && known.length === 0)) return discoverCa(withLink, token, pins, signal);
    if (known.length > 0) throw new LinkError("tls", false, "no CA that the hub knows verifies the server");
    throw new ProblemError({
      code: "ca-unknown",
      message: "the hub has a bootstrap token, and no way to tell the cluster from an impostor",
      hint: "start the hub with --discovery-token-ca-cert-hash",
    });
  }
}
