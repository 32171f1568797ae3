import { createHash } from "node:crypto";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Json } from "../client.js";
import type { ControlPlane } from "../control-plane.js";
import type { LabNode } from "../node/node.js";
import { scratchDir } from "../scratch.js";
import { until } from "../until.js";
import { deployProgram } from "./program-pod.js";

const STORAGE = "storage.k8s.io/v1";

export interface CsiDriverOptions {
  /** It reports a label for its node, as drivers of local disks do. */
  topology?: boolean;
  attachRequired?: boolean;
  /** The CSIDriver's field. The plugin then refuses a mount that comes without a token. */
  tokenRequests?: { audience: string }[];
}

export type CsiDriver = Awaited<ReturnType<typeof installCsiDriver>>;

let bundle: Promise<string> | undefined;

/** One file, so that the pod needs no node_modules. */
async function bundlePlugin(): Promise<string> {
  const { build } = await import("esbuild");
  const outfile = join(scratchDir("csi"), "plugin.mjs");
  await build({
    entryPoints: [fileURLToPath(new URL("csi-plugin.ts", import.meta.url))],
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    banner: {
      js: 'const require = process.getBuiltinModule("module").createRequire(import.meta.url), __dirname = "/";',
    },
  });
  return outfile;
}

/** Creates the CSIDriver. The cloud needs its controller manager, which binds the claims. */
export async function installCsiDriver(cp: ControlPlane, name: string, options: CsiDriverOptions = {}) {
  const { topology, attachRequired = false, tokenRequests } = options;
  const { admin } = cp;
  await admin.create({
    apiVersion: STORAGE,
    kind: "CSIDriver",
    metadata: { name },
    spec: { attachRequired, tokenRequests },
  });
  const app = `csi-${name.replaceAll(".", "-")}`;
  const podOn = (node: LabNode) => `${app}-${node.nodeName}`;

  /** What the driver's attacher in the cloud would do. */
  async function attach(volume: string, { nodeName }: LabNode): Promise<void> {
    const attachment = await admin.create({
      apiVersion: STORAGE,
      kind: "VolumeAttachment",
      metadata: { name: `csi-${createHash("sha256").update(`${volume}${name}${nodeName}`).digest("hex")}` },
      spec: { attacher: name, nodeName, source: { persistentVolumeName: volume } },
    });
    await admin.patch(`${await admin.pathOf(attachment)}/status`, { status: { attached: true } });
  }

  return {
    name,
    /** The name of the plugin's pod. It prints `registered`, `not registered: REASON` and `published VOLUME`. */
    podOn,

    /** Starts the plugin's pod, and waits until kubelet has registered it. */
    async runOn(node: LabNode): Promise<void> {
      bundle ??= bundlePlugin();
      const script = await bundle;
      await deployProgram(cp, node, {
        app,
        name: podOn(node),
        program: process.execPath,
        args: [script, JSON.stringify({ name, nodeName: node.nodeName, topology, needsToken: Boolean(tokenRequests) })],
        hostPaths: [{ path: script }, { path: "/var/lib", readOnly: false, mountPropagation: "Bidirectional" }],
        container: { securityContext: { privileged: true } },
      });
      await until(() => /^registered$/m.test(node.podOutput(podOn(node))), `${name} to register`, 120_000);
    },

    /** Makes a volume and its bound claim. Returns the options of `pod()` that mount it at /data. */
    async claim(volume: string, node: LabNode): Promise<{ container: Json; spec: Json }> {
      const size = { storage: "1Gi" };
      const both = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
      const object = { apiVersion: "v1", metadata: { name: volume } };
      const csi = { driver: name, volumeHandle: volume };
      await admin.create({ ...object, kind: "PersistentVolume", spec: { ...both, capacity: size, csi } });
      const spec = { ...both, volumeName: volume, resources: { requests: size } };
      const claim = await admin.create({ ...object, kind: "PersistentVolumeClaim", spec });
      await until(async () => (await admin.get(claim)).status.phase === "Bound", `${volume} to be bound`);
      if (attachRequired) await attach(volume, node);
      return {
        container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
        spec: { volumes: [{ name: "data", persistentVolumeClaim: { claimName: volume } }] },
      };
    },
  };
}
