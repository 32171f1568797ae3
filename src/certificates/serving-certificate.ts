import { X509Certificate } from "node:crypto";
import type { Emitter, Problem } from "../base/index.js";
import type { Cloud } from "../cloud/index.js";
import type { Job, Planner } from "./certificate-manager.js";
import { servingSpec } from "./certificate-spec.js";
import { Issuance } from "./issuance.js";
import type { PairFile } from "./pair-file.js";

export interface ServingAddresses {
  /** Nothing until they are all known. */
  current(): string[] | undefined;
  /** What is not known yet. */
  awaited(): string | undefined;
  readonly changed: Pick<Emitter, "next">;
}

/** Asks for a serving certificate when there is none, when it is due, and when it lacks one of the addresses. */
export class ServingCertificate implements Planner {
  readonly kind = "serving";
  readonly events: Pick<Emitter, "next">[];
  readonly issuance: Issuance;

  constructor(
    private readonly cloud: Cloud,
    private readonly file: PairFile,
    private readonly nodeName: string,
    private readonly addresses: ServingAddresses,
  ) {
    this.events = [cloud.linkChanged, addresses.changed, file.held.changed];
    this.issuance = new Issuance(file);
  }

  refresh(): Promise<void> {
    return this.file.read();
  }

  renewAt(): number {
    return this.file.renewAt;
  }

  idleProblem(): Problem | undefined {
    if (this.file.held.current()) return undefined;
    const awaited = this.cloud.link.state === "offline" ? "the cloud" : this.addresses.awaited();
    return {
      code: "serving-certificate-missing",
      message: `pods cannot use the hub: it has no serving certificate${awaited ? `, and waits for ${awaited}` : ""}`,
      hint: "the hub asks for one when it can; or give --tls-cert-file and --tls-private-key-file",
      waiting: true,
    };
  }

  plan(): Job | undefined {
    const ips = this.addresses.current();
    if (!ips || this.cloud.link.state === "offline" || this.suffices(ips)) return undefined;
    const spec = servingSpec(this.nodeName, ips);
    return { id: spec.ips.join(), run: (attempt) => this.issuance.obtain(this.cloud, spec, "node", attempt) };
  }

  private suffices(ips: string[]): boolean {
    const pair = this.file.held.current();
    if (!pair || Date.now() >= this.renewAt()) return false;
    const certificate = new X509Certificate(pair.cert);
    return ips.every((ip) => certificate.checkIP(ip));
  }
}
