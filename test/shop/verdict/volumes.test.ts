import { type CsiDriver, installCsiDriver, type Json, pod, secret, until } from "../../lab/index.js";
import { emptyCache, replacePod } from "./steps.js";
import { type Lab, verdictTable } from "./table.js";

const featureGates = { ClusterTrustBundle: true, ClusterTrustBundleProjection: true, PodCertificateRequest: true };
const gates = Object.keys(featureGates).map((name) => `${name}=true`);
const apiServerArgs = [
  `--feature-gates=${gates}`,
  "--runtime-config=certificates.k8s.io/v1beta1=true,certificates.k8s.io/v1alpha1=true",
];

function withVolume({ node }: Lab, name: string, volume: Json): Json {
  const container = { volumeMounts: [{ name: "data", mountPath: "/data" }] };
  return pod(name, { nodeName: node.nodeName, container, spec: { volumes: [{ name: "data", ...volume }] } });
}

async function withClaim({ cp, node }: Lab, name: string, driver: CsiDriver): Promise<void> {
  await driver.runOn(node);
  await cp.admin.create(pod(name, { nodeName: node.nodeName, ...(await driver.claim(name, node)) }));
}

/** What the signer's controller in the cloud would do. */
async function issuePodCertificate({ cp }: Lab): Promise<void> {
  const requests = "/apis/certificates.k8s.io/v1alpha1/namespaces/default/podcertificaterequests";
  const { metadata, spec } = await until(async () => (await cp.admin.get(requests)).items[0], "a request", 120_000);
  const [notBefore, notAfter] = [0, 23 * 3_600_000].map((ms) => new Date(Math.floor(Date.now() / 1000) * 1000 + ms));
  const { X509CertificateGenerator } = await import("@peculiar/x509");
  const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
  const certificate = await X509CertificateGenerator.create({
    ...{ subject: "CN=pod", issuer: "CN=signer", notBefore, notAfter, signingAlgorithm: algorithm },
    publicKey: Buffer.from(spec.pkixPublicKey, "base64"),
    signingKey: (await crypto.subtle.generateKey(algorithm, false, ["sign"])).privateKey,
  });
  const conditions = [{ type: "Issued", status: "True", reason: "Issued", message: "", lastTransitionTime: notBefore }];
  const beginRefreshAt = new Date(notBefore.getTime() + 12 * 3_600_000);
  const status = { conditions, certificateChain: certificate.toString("pem"), notBefore, notAfter, beginRefreshAt };
  await cp.admin.patch(`${requests}/${metadata.name}/status`, { status });
}

let removedDriver: CsiDriver;

verdictTable(
  "volumes and claims, in a cache that kubelet did not fill",
  { controlPlane: { apiServerArgs }, node: { kubeletConfig: { featureGates } }, beforeVerdict: emptyCache },
  [
    {
      title: "a CSI driver that asks for a token",
      pod: "token",
      async arrange(lab) {
        await withClaim(
          lab,
          "token",
          await installCsiDriver(lab.cp, "vault.lab", { tokenRequests: [{ audience: "vault" }] }),
        );
      },
    },
    {
      title: "a trust bundle",
      pod: "bundle",
      async arrange(lab) {
        const type = { apiVersion: "certificates.k8s.io/v1beta1", kind: "ClusterTrustBundle" };
        await lab.cp.admin.create({ ...type, metadata: { name: "shop" }, spec: { trustBundle: lab.cp.ca.cert } });
        const sources = [{ clusterTrustBundle: { name: "shop", path: "ca.pem" } }];
        await lab.cp.admin.create(withVolume(lab, "bundle", { projected: { sources } }));
      },
      works: async ({ node }) => (await node.runInPod("bundle", "cat /data/ca.pem")).stdout.includes("CERTIFICATE"),
    },
    {
      title: "a resource claim",
      pod: "device",
      async arrange({ cp: { admin }, node }) {
        const type = { apiVersion: "resource.k8s.io/v1", kind: "ResourceClaim" };
        const claim = await admin.create({ ...type, metadata: { name: "device" }, spec: { devices: {} } });
        // It asks for no device, so it needs no driver. Kubelet reads it at each start all the same.
        await admin.patch(`${await admin.pathOf(claim)}/status`, { status: { allocation: {} } });
        const spec = { resourceClaims: [{ name: "device", resourceClaimName: "device" }] };
        const container = { resources: { claims: [{ name: "device" }] } };
        const { metadata } = await admin.create(pod("device", { nodeName: node.nodeName, container, spec }));
        const reservedFor = [{ resource: "pods", name: "device", uid: metadata.uid }];
        await admin.patch(`${await admin.pathOf(claim)}/status`, { status: { allocation: {}, reservedFor } });
      },
    },
    {
      title: "a podCertificate volume",
      pod: "certified",
      async arrange(lab) {
        const podCertificate = {
          signerName: "lab.invalid/signer",
          keyType: "ECDSAP256",
          credentialBundlePath: "pod.pem",
        };
        await lab.cp.admin.create(withVolume(lab, "certified", { projected: { sources: [{ podCertificate }] } }));
        await issuePodCertificate(lab);
      },
      named: {
        code: "pod-certificate",
        hint: /from a Secret/,
        failure: /SetUp failed for volume \\?"data\\?".*pod \\?"certified/,
        async followHint(lab) {
          await lab.cp.admin.create(secret("certified", { "pod.pem": lab.cp.ca.cert }));
          await replacePod(lab, withVolume(lab, "certified", { secret: { secretName: "certified" } }));
        },
      },
    },
    {
      title: "a CSI driver that is not in the CSINode",
      pod: "orphan",
      async arrange(lab) {
        removedDriver = await installCsiDriver(lab.cp, "gone.lab");
        await withClaim(lab, "orphan", removedDriver);
      },
      async change({ cp, node }) {
        await cp.admin.delete(pod(removedDriver.podOn(node)), 10);
        const csiNode = `/apis/storage.k8s.io/v1/csinodes/${node.nodeName}`;
        await until(async () => (await cp.admin.get(csiNode)).spec.drivers.every(({ name }) => name !== "gone.lab"));
      },
      named: {
        code: "csi-driver-missing",
        hint: /run the driver's node plugin/,
        failure: /gone\.lab not found in the list of registered CSI drivers/,
        followHint: ({ node }) => removedDriver.runOn(node),
      },
    },
  ],
);
