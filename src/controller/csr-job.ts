import type { Cache } from "../cache/index.js";
import { queryForName } from "../kube/index.js";
import { canonicalAddresses } from "./addresses.js";
import { readCsr } from "./csr-contents.js";
import {
  type Cluster,
  type CsrSettings,
  type CsrSpec,
  concernsNodes,
  objectionTo,
  purposeOf,
  requestingNode,
} from "./csr-policy.js";
import { indexBy, type Kind, ObjectIndex } from "./informer.js";
import type { Job } from "./job.js";
import { type NodeFacts, nodeKey } from "./nodes.js";

type Spec = CsrSpec & { request: string };

const CERTIFICATES = { group: "certificates.k8s.io", version: "v1", resource: "certificatesigningrequests" };

/** The facts are the spec, for as long as no one has decided. */
const CSRS: Kind<{ spec: Spec; status?: { conditions?: unknown[] } }, Spec | undefined> = {
  query: { ...CERTIFICATES, namespace: "", labels: [], fields: [] },
  representation: "json",
  read: ({ spec, status }) => (status?.conditions?.length ? undefined : spec),
};

const SERVICE: Kind<{ spec: { clusterIPs?: string[] } }, string[]> = {
  query: queryForName({ group: "", version: "v1", resource: "services" }, "default", "kubernetes"),
  representation: "json",
  read: ({ spec }) => canonicalAddresses(spec.clusterIPs ?? []),
};

/** The API servers publish their addresses here. */
const SERVERS: Kind<{ endpoints?: { addresses: string[] }[] | null }, string[]> = {
  query: queryForName(
    { group: "discovery.k8s.io", version: "v1", resource: "endpointslices" },
    "default",
    "kubernetes",
  ),
  representation: "json",
  read: ({ endpoints }) => canonicalAddresses((endpoints ?? []).flatMap(({ addresses }) => addresses)),
};

/** An objection may lapse by a change elsewhere, as when another node gives up an address. */
const LOOK_AGAIN_MS = 60_000;

/** Approves the hubs' CSRs. It never denies: what does not fit stays pending, for a person or another approver. */
export function csrJob(
  cache: Cache,
  nodes: ObjectIndex<NodeFacts>,
  certifiedServerAddresses: () => Promise<string[]>,
  settings: CsrSettings,
): Job {
  const csrs = new ObjectIndex(cache, CSRS);
  const service = new ObjectIndex(cache, SERVICE);
  const servers = new ObjectIndex(cache, SERVERS);
  const nodesAt = indexBy(nodes, ({ addresses }) => addresses);
  const pendingOf = indexBy(csrs, (spec) => (spec ? [nodeKey(requestingNode(spec) ?? "")] : []));
  /** The last objection to each pending CSR, so that each makes one Event. */
  const told = new Map<string, string>();
  csrs.changed.add((key) => told.delete(key));

  function cluster(certified: string[]): Cluster {
    const all = (informer: ObjectIndex<string[]>): string[] => [...informer.values()].flatMap(({ facts }) => facts);
    return {
      hasNode: (name) => nodes.get(nodeKey(name)) !== undefined,
      nodesAt: (address) => [...nodesAt(address)].flatMap((key) => nodes.get(key)?.name ?? []),
      serviceAddresses: all(service),
      apiServerAddresses: [...all(servers), ...certified],
    };
  }

  return {
    name: "certificates",
    informers: [nodes, csrs, service, servers],
    follow(due) {
      for (const key of csrs.keys()) due(key);
      const stops = [
        csrs.changed.add(due),
        nodes.changed.add((node) => {
          for (const key of pendingOf(node)) due(key);
        }),
      ];
      return () => stops.forEach((stop) => void stop());
    },
    async reconcile(key, writer) {
      const csr = csrs.get(key);
      const purpose = csr?.facts && purposeOf(csr.facts);
      if (!csr?.facts || !purpose || !settings.purposes.includes(purpose)) return undefined;
      const contents = await readCsr(csr.facts.request);
      if (!concernsNodes(csr.facts, contents)) return undefined;
      const certified = purpose === "serving" ? await certifiedServerAddresses() : [];
      const objection = objectionTo(csr.facts, contents, cluster(certified), settings);
      const subject = { ...csr, apiVersion: `${CERTIFICATES.group}/v1`, kind: "CertificateSigningRequest" };
      if (objection) {
        if (told.get(key) === objection) return LOOK_AGAIN_MS;
        if (csrs.get(key)?.facts) told.set(key, objection);
        const message = `Left pending: ${objection}`;
        await writer.report(subject, { type: "Warning", reason: "CertificateNotApproved", message });
        return LOOK_AGAIN_MS;
      }
      const message = `The requester, subject, usages and addresses fit a hub's ${purpose} certificate`;
      const approved = { type: "Approved", status: "True", reason: "EdgeHubApproved", message };
      await writer.patch({
        resource: CERTIFICATES.resource,
        path: `/apis/${CERTIFICATES.group}/v1/${CERTIFICATES.resource}/${encodeURIComponent(csr.name)}/approval`,
        body: { metadata: { resourceVersion: String(csr.version) }, status: { conditions: [approved] } },
      });
      await writer.report(subject, { type: "Normal", reason: "CertificateApproved", message });
      return undefined;
    },
  };
}
