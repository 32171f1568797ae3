import { join } from "node:path";
import { Emitter, type Problem } from "../../base/index.js";
import {
  type CertificateTools,
  expiryOf,
  hasExpired,
  type Issuance,
  type Job,
  type KeyPairFile,
  type Planner,
} from "../../certificates/index.js";
import type { Cloud } from "../../cloud/index.js";
import { GENERATION_ANNOTATION, POOL_SIGNER } from "../../pool-api/index.js";

export interface GenerationCertificateOptions {
  generation: string;
  folder: string;
  nodeName: string;
  cloud: Cloud;
  tools: CertificateTools;
}

/** This hub's client certificate for one generation's etcd. The file also has that generation's CA. */
export class GenerationCertificate implements Planner {
  readonly kind = "pool";
  readonly events: Pick<Emitter, "next">[];
  /** Emits when the certificate or `problem` changes. */
  readonly changed = new Emitter();
  problem: Problem | undefined;
  private readonly file: KeyPairFile;
  readonly issuance: Issuance;

  constructor(private readonly options: GenerationCertificateOptions) {
    const { folder, tools, cloud } = options;
    // A generation's CA never changes, so no rotation brings a renewal forward.
    this.file = new tools.KeyPairFile(join(folder, "client-current.pem"), () => ({ ca: undefined, changedAt: 0 }));
    this.issuance = new tools.Issuance(this.file);
    this.events = [cloud.linkChanged, this.file.holder.changed];
    this.file.holder.changed.add(() => this.changed.emit());
  }

  get credentials(): { ca: string; cert: string; key: string } | undefined {
    const pair = this.file.holder.current();
    const [cert, ...authorities] = this.options.tools.splitBundle(pair?.cert ?? "");
    return pair && cert && authorities.length > 0 ? { ca: authorities.join(""), cert, key: pair.key } : undefined;
  }

  run(signal: AbortSignal): Promise<void> {
    const replace = (_: string | undefined, problem: Problem | undefined): void => {
      if (problem?.message === this.problem?.message) return;
      this.problem = problem;
      this.changed.emit();
    };
    return new this.options.tools.CertificateManager(this, { replace }).run(signal);
  }

  refresh(): Promise<void> {
    return this.file.read();
  }

  renewAt(): number {
    return this.credentials ? this.file.renewAt : 0;
  }

  idleProblem(): Problem | undefined {
    const { generation, cloud } = this.options;
    const cert = this.credentials?.cert;
    if (cert && !hasExpired(cert)) return undefined;
    const isOffline = cloud.link.state === "offline";
    const state = cert ? `expired at ${expiryOf(cert)}` : "is not issued yet";
    return {
      code: "pool-certificate-missing",
      message: `this hub's certificate for the pool's etcd ${generation} ${state}`,
      hint: `${isOffline ? "restore the link; the hub then asks" : "the hub asks"} the controller for one`,
      waiting: !cert,
    };
  }

  plan(): Job | undefined {
    const { generation, nodeName, cloud } = this.options;
    if (cloud.link.state === "offline" || Date.now() < this.renewAt()) return undefined;
    const spec = {
      kind: "pool" as const,
      signerName: POOL_SIGNER,
      usages: ["digital signature", "client auth"],
      commonName: `system:node:${nodeName}`,
      organizations: ["system:nodes"],
      dnsNames: [],
      ips: [],
      annotations: { [GENERATION_ANNOTATION]: generation },
    };
    return { id: generation, run: (context) => this.issuance.obtain(cloud, spec, "node", context) };
  }
}
