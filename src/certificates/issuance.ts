import { rm } from "node:fs/promises";
import { Backoff, type Problem, sleep } from "../base/index.js";
import { type Cloud, keyPairIn } from "../cloud/index.js";
import { Api, ApiRefusal } from "./api.js";
import { type Attempt, Setback } from "./certificate-manager.js";
import type { CertificateSpec } from "./certificate-spec.js";
import type { PairFile } from "./pair-file.js";
import { makePending, type PendingRequest, purposeOf, readPending } from "./pending-request.js";

const RESOURCE = "certificatesigningrequests.certificates.k8s.io";
const COLLECTION = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/** Each new watch costs the link a list of one object. */
const WATCH_SECONDS = 3_600;
/** For a server or proxy that ends every watch at once. */
const REWATCH_MS = { first: 1_000, max: 300_000 };

interface SigningRequest {
  metadata: { resourceVersion: string };
  status?: { certificate?: string; conditions?: { type: string; status: string; reason?: string; message?: string }[] };
}

/** Gets one file its certificates, through CertificateSigningRequests. */
export class Issuance {
  /** The name of the request that is waited for. */
  pendingName: string | undefined;
  private readonly pendingPath: string;

  constructor(readonly file: PairFile) {
    this.pendingPath = file.path.replace(/current\.pem$/, "pending.json");
  }

  /** Resolves once the certificate is on disk and in use, however long its approval takes. */
  async obtain(
    cloud: Pick<Cloud, "request">,
    spec: CertificateSpec,
    requester: string,
    attempt: Attempt,
  ): Promise<void> {
    const api = new Api(cloud, RESOURCE, attempt.signal);
    try {
      const pending = await this.prepare(api, spec, purposeOf(spec, requester));
      this.pendingName = pending.name;
      const text = await awaitCertificate(api, spec, pending, attempt);
      const origin = `the answer to ${pending.name}`;
      await this.file.install(keyPairIn({ text, origin }, { text: pending.key, origin: this.pendingPath }));
      await rm(this.pendingPath, { force: true });
    } catch (error) {
      if (!(error instanceof ApiRefusal) || error.status !== 403) throw error;
      throw new Setback({
        code: `${spec.kind}-certificate-forbidden`,
        message: `the hub may not ask for a ${spec.kind} certificate: ${error.message}`,
        hint: "apply deploy/bootstrap-rbac.yaml, and give a token the group that it names",
      });
    } finally {
      this.pendingName = undefined;
    }
  }

  private async prepare(api: Api, spec: CertificateSpec, purpose: string): Promise<PendingRequest> {
    const kept = await readPending(this.pendingPath);
    // A power cut can leave behind the request that the present certificate answered.
    if (kept?.purpose === purpose && kept.key !== this.file.held.current()?.key) return kept;
    // The kept request may be approved any moment, so it gives way only to credentials that the server accepts.
    if (kept) await api.get(pathOf(kept.name));
    return makePending(this.pendingPath, spec, purpose);
  }
}

function pathOf(name: string): string {
  return `${COLLECTION}?${new URLSearchParams({ fieldSelector: `metadata.name=${name}` })}`;
}

async function awaitCertificate(
  api: Api,
  spec: CertificateSpec,
  pending: PendingRequest,
  attempt: Attempt,
): Promise<string> {
  const rewatch = new Backoff(REWATCH_MS.first, REWATCH_MS.max);
  for (;;) {
    for await (const { status } of statesOf(api, spec, pending)) {
      if (status?.certificate) return Buffer.from(status.certificate, "base64").toString();
      attempt.report(problemOf(spec.kind, pending.name, status));
    }
    await sleep(rewatch.nextMs(), attempt.signal);
  }
}

/** Creates the request if the cluster lacks it, and follows it until it is deleted or the watch ends. */
async function* statesOf(
  api: Api,
  spec: CertificateSpec,
  { name, request }: PendingRequest,
): AsyncGenerator<SigningRequest> {
  const selected = pathOf(name);
  const list = await api.get<SigningRequest & { items: SigningRequest[] }>(selected);
  const [found] = list.items;
  const requested = {
    request: Buffer.from(request).toString("base64"),
    signerName: spec.signerName,
    usages: spec.usages,
  };
  const object = {
    apiVersion: "certificates.k8s.io/v1",
    kind: "CertificateSigningRequest",
    metadata: { name },
    spec: requested,
  };
  const first = found ?? (await api.create<SigningRequest>(COLLECTION, object));
  yield first;
  const { resourceVersion } = (found ? list : first).metadata;
  const path = `${selected}&watch=true&resourceVersion=${resourceVersion}&timeoutSeconds=${WATCH_SECONDS}`;
  for await (const event of api.watch<{ type: string; object: SigningRequest }>(path)) {
    if (event.type === "DELETED" || event.type === "ERROR") return;
    yield event.object;
  }
}

function problemOf(kind: CertificateSpec["kind"], name: string, status: SigningRequest["status"]): Problem {
  const holds = (type: string) => status?.conditions?.find((each) => each.type === type && each.status === "True");
  const what = `the request for a ${kind} certificate, ${name},`;
  const refusal = holds("Denied") ?? holds("Failed");
  if (refusal) {
    const outcome = refusal.type === "Denied" ? "was denied" : "could not be signed";
    return {
      code: `${kind}-certificate-denied`,
      message: `${what} ${outcome}: ${refusal.message || refusal.reason || "no reason was given"}`,
      hint: `remove the cause and run \`kubectl delete csr ${name}\`; the hub then asks again`,
    };
  }
  const code = `${kind}-certificate-pending`;
  if (holds("Approved")) {
    const hint = "check that kube-controller-manager runs with --cluster-signing-cert-file";
    return { code, message: `${what} is approved and not yet signed`, hint, waiting: true };
  }
  const approver = kind === "serving" ? "run `edgehub controller`" : "apply deploy/bootstrap-rbac.yaml";
  return {
    code,
    message: `${what} waits for approval`,
    hint: `${approver}, or \`kubectl certificate approve ${name}\``,
    waiting: true,
  };
}
