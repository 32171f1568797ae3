import { CSR_ANNOTATIONS, keyOf } from "../../kube/index.js";
import { GENERATION_ANNOTATION } from "../../pool-api/index.js";
import { readCsr } from "../csr-contents.js";
import { CERTIFICATES } from "../csr-job.js";
import { clientObjection } from "../csr-policy.js";
import type { Job, Writer } from "../job.js";
import type { PendingCsr } from "./indexes.js";
import { isAdmitted } from "./membership.js";
import { signHub } from "./pki.js";
import { type Authority, generationsOf, nodesOf } from "./state.js";
import type { PoolStore } from "./store.js";

/** Signs the hubs' certificates for their pools' etcd. An approval by someone else changes nothing. */
export function signerJob(store: PoolStore, lifetimeMs: number): Job {
  const { indexes } = store;
  const { nodes, secrets, csrs } = indexes;

  /** Resolves to the CA, or an objection, or undefined until the pool's job has recorded the node as a holder. */
  async function authorityFor(
    { node, generation: id }: PendingCsr,
    writer: Writer,
  ): Promise<Authority | string | undefined> {
    const pool = indexes.node(node)?.summary.pool;
    const state = pool ? (await store.load(pool, writer))?.state : undefined;
    if (!state || !isAdmitted(state, node)) return `node ${node} is not a member of a pool`;
    const generation = generationsOf(state).find((each) => each.id === id);
    if (!generation) return `the annotation ${GENERATION_ANNOTATION} names no generation of the pool ${pool}`;
    if (generation.authority.expiresAt <= Date.now()) return `the CA of generation ${id} has expired`;
    return generation.holders.some((holder) => holder.node === node && !holder.token)
      ? generation.authority
      : undefined;
  }

  async function reconcile(key: string, writer: Writer): Promise<undefined> {
    const csr = csrs.get(key);
    const pending = csr?.summary;
    if (!csr || !pending) return;
    const contents = await readCsr(pending.spec.request);
    const verdict = clientObjection(pending.spec, contents) ?? (await authorityFor(pending, writer));
    if (verdict === undefined || verdict === pending.objection) return;
    let resourceVersion = String(csr.version);
    const patch = async (subresource: string, objection: string | null, status: object): Promise<void> => {
      const { group, resource } = CERTIFICATES;
      const path = `/apis/${group}/v1/${resource}/${encodeURIComponent(csr.name)}/${subresource}`;
      const body = { metadata: { resourceVersion, annotations: { [CSR_ANNOTATIONS.objection]: objection } }, status };
      ({ resourceVersion } = (await store.write(csrs, { verb: "patch", resource, path, body }, writer)).metadata);
    };
    if (typeof verdict === "string") {
      await patch("status", verdict, {});
      const subject = { ...csr, apiVersion: `${CERTIFICATES.group}/v1`, kind: "CertificateSigningRequest" };
      await writer.report(subject, {
        type: "Warning",
        reason: "CertificateNotApproved",
        message: `Left pending: ${verdict}`,
      });
      return;
    }
    const cert = await signHub(verdict, contents.publicKey as ArrayBuffer, pending.node, lifetimeMs);
    const message = `The node is a member of generation ${pending.generation}`;
    const approved = { type: "Approved", status: "True", reason: "EdgeHubApproved", message };
    if (!pending.isApproved) await patch("approval", null, { conditions: [approved] });
    await patch("status", null, { certificate: Buffer.from(cert + verdict.cert).toString("base64") });
  }

  return {
    name: "pool-certificates",
    indexes: [nodes, secrets, csrs],
    follow(enqueue) {
      const enqueueOf = (node: string): void => {
        for (const csr of indexes.csrsOf(node)) enqueue(keyOf(csr));
      };
      for (const key of csrs.keys()) enqueue(key);
      return [
        csrs.changed.add(enqueue),
        nodes.changed.add(
          (_key, now, before) => now && now.summary.pool !== before?.summary.pool && enqueueOf(now.name),
        ),
        secrets.changed.add((_key, now) => {
          for (const node of now?.summary.state ? nodesOf(now.summary.state) : []) enqueueOf(node);
        }),
      ];
    },
    reconcile,
  };
}
