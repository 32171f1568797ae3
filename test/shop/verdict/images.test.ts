import { expect } from "vitest";
import { BUSYBOX_IMAGE, type Json, pod, type Registry, startRegistry } from "../../lab/index.js";
import { editContainerd, replacePod } from "./steps.js";
import { type Lab, type Row, type TableOptions, verdictTable } from "./table.js";

let registry: Registry;

const withRegistry: TableOptions = {
  node: { kubeletConfig: { featureGates: { KubeletEnsureSecretPulledImages: true } } },
  async prepare({ cp, node }) {
    registry = await startRegistry();
    await registry.serve(node);
    for (const name of ["pull", "replaced", "edited", "remade"]) await cp.admin.create(registry.pullSecret(name));
  },
  onCut: () => registry.cut(),
  onRestore: () => registry.restore(),
  cleanUp: () => registry?.stop(),
};

const imageOf = (name: string) => `registry.lab.invalid/${name}:1`;
const pullFails = (name: string) => new RegExp(`PullImage.*failed.*${name}:1`);

function privatePod({ node }: Lab, name: string, secret = "pull", container: Json = {}): Json {
  const spec = { imagePullSecrets: [{ name: secret }] };
  return pod(name, { nodeName: node.nodeName, container: { image: registry.push(`${name}:1`), ...container }, spec });
}

async function ctr({ node }: Lab, ...args: string[]): Promise<void> {
  expect(await node.run("ctr", ["-n", "k8s.io", "images", ...args])).toMatchObject({ code: 0 });
}

/** The content stays under another name, so that tagging it back stands in for a pull. */
async function removeImage(lab: Lab, image: string): Promise<void> {
  await ctr(lab, "tag", image, `${image}-kept`);
  await ctr(lab, "rm", image);
}

const missingImage = (name: string): Pick<Row, "pod" | "change" | "named"> => ({
  pod: name,
  change: (lab) => removeImage(lab, imageOf(name)),
  named: {
    code: "image-missing",
    hint: new RegExp(`crictl pull ${imageOf(name)}`),
    failure: pullFails(name),
    followHint: (lab) => ctr(lab, "tag", `${imageOf(name)}-kept`, imageOf(name)),
  },
});

async function remakeSecret({ cp }: Lab, name: string): Promise<void> {
  await cp.admin.delete(registry.pullSecret(name));
  await cp.admin.create(registry.pullSecret(name));
}

/** Runs `step` while the registry has another password. */
async function withPassword(password: string, step: () => Promise<unknown>): Promise<void> {
  const usual = registry.password;
  registry.password = password;
  await step();
  registry.password = usual;
}

const replacedSecret: Row = {
  title: "a pull Secret that was replaced by one with a new password",
  pod: "replaced",
  arrange: (lab) => lab.cp.admin.create(privatePod(lab, "replaced", "replaced")),
  change: (lab) => withPassword("<new>&password", () => remakeSecret(lab, "replaced")),
};

verdictTable("images, on a kubelet that verifies pull Secrets", withRegistry, [
  {
    title: "a private image that is on the node",
    pod: "present",
    arrange: (lab) => lab.cp.admin.create(privatePod(lab, "present")),
  },
  {
    title: "an image that was removed",
    arrange: (lab) => lab.cp.admin.create(privatePod(lab, "removed")),
    ...missingImage("removed"),
  },
  {
    title: "an init container's image that was removed",
    async arrange(lab) {
      const object = privatePod(lab, "init", "pull", { image: BUSYBOX_IMAGE });
      object.spec.initContainers = [{ name: "init", image: imageOf("init"), command: ["true"] }];
      await lab.cp.admin.create(object);
    },
    ...missingImage("init"),
  },
  {
    title: "imagePullPolicy: Always",
    pod: "always",
    arrange: (lab) => lab.cp.admin.create(privatePod(lab, "always", "pull", { imagePullPolicy: "Always" })),
    named: {
      code: "image-pull-always",
      hint: /IfNotPresent/,
      failure: pullFails("always"),
      followHint: (lab) => replacePod(lab, privatePod(lab, "always")),
    },
  },
  {
    ...replacedSecret,
    named: {
      code: "pull-secret-unverified",
      hint: /restart the pod while the link is up/,
      failure: pullFails("replaced"),
      followHint: (lab) =>
        withPassword("<new>&password", () => replacePod(lab, privatePod(lab, "replaced", "replaced"))),
    },
  },
  {
    title: "a pull Secret whose password was changed in place",
    pod: "edited",
    arrange: (lab) => lab.cp.admin.create(privatePod(lab, "edited", "edited")),
    change: ({ cp }) => withPassword("edited", () => cp.admin.apply(registry.pullSecret("edited"))),
  },
  {
    title: "a pull Secret that was made again with the same password",
    pod: "remade",
    arrange: (lab) => lab.cp.admin.create(privatePod(lab, "remade", "remade")),
    change: (lab) => remakeSecret(lab, "remade"),
  },
]);

const neverVerify = {
  featureGates: { KubeletEnsureSecretPulledImages: true },
  imagePullCredentialsVerificationPolicy: "NeverVerify",
};
verdictTable("images, with NeverVerify", { ...withRegistry, node: { kubeletConfig: neverVerify } }, [replacedSecret]);

verdictTable(
  "images, from a registry at the site",
  { ...withRegistry, node: { hubArgs: ["--site-registries=registry.lab.invalid"] }, onCut: undefined },
  [
    {
      title: "imagePullPolicy: Always",
      pod: "always",
      arrange: (lab) => lab.cp.admin.create(privatePod(lab, "always", "pull", { imagePullPolicy: "Always" })),
    },
  ],
);

const PAUSE = "lab.invalid/pause:1";

verdictTable("the sandbox image", {}, [
  {
    title: "a sandbox image that was removed",
    pod: "sandboxed",
    async arrange(lab) {
      const { cp, node } = lab;
      await ctr(lab, "tag", BUSYBOX_IMAGE, PAUSE);
      await editContainerd(lab, (text) => text.replace(BUSYBOX_IMAGE, PAUSE));
      await cp.admin.create(pod("sandboxed", { nodeName: node.nodeName }));
    },
    change: (lab) => ctr(lab, "rm", PAUSE),
    named: {
      code: "image-missing",
      isForNode: true,
      hint: new RegExp(`crictl pull ${PAUSE}`),
      failure: /failed to get sandbox image/,
      followHint: (lab) => ctr(lab, "tag", BUSYBOX_IMAGE, PAUSE),
    },
  },
]);
