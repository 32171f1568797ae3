/** A node's files before and after a release's `edgehub install`, which leaves its record among them. */
import * as fs from "node:fs";
import { join } from "node:path";
import { CONFIG, kubeadmRoot, Root } from "../installer/kubeadm-root.js";
import { createCa, type Json } from "../lab/index.js";
import type { Build } from "./build.js";

/** As `Root.snapshot` gives it. */
type Tree = Record<string, Json>;

const OWNER = { uid: process.getuid?.(), gid: process.getgid?.() };

/** The files belong to whoever runs the test, and the record says the same. */
export function restore(tree: Tree): Root {
  const root = new Root();
  for (const [path, { mode, content, changed }] of Object.entries(tree)) {
    const target = join(root.dir, path);
    const kind = mode & fs.constants.S_IFMT;
    if (kind === fs.constants.S_IFLNK) fs.symlinkSync(content, target);
    else {
      if (kind === fs.constants.S_IFDIR) fs.mkdirSync(target);
      else
        root.write(
          path,
          content.replace(/"(uid|gid)": \d+/g, (_, id) => `"${id}": ${OWNER[id]}`),
        );
      fs.chmodSync(target, mode);
    }
    if (changed) fs.lutimesSync(target, changed, changed);
  }
  return root;
}

export async function writeInstall(build: Build): Promise<{ before: Tree; installed: Tree }> {
  const ca = await createCa();
  const lifetimeMs = 100 * 365 * 24 * 3_600_000;
  const credential = await ca.issue({ commonName: "system:node:till-1", groups: ["system:nodes"], lifetimeMs });
  const root = kubeadmRoot({ server: "https://127.0.0.1:1", ca: ca.cert, credential });
  // The record then holds each kind of entry: a file, a link, and paths that were absent.
  root.write(CONFIG, "# The till\nmax-cache-size: 2Gi\n", 0o640);
  fs.symlinkSync("/dev/null", join(root.dir, "/etc/systemd/system/edgehub.service"));
  const before = root.snapshot();
  await build.run("install", "--root", root.dir, "--nodepool-name=shop");
  // The unit and the command name the build's place, which differs from one machine to the next.
  const installed = JSON.stringify(root.snapshot())
    .replaceAll(build.root, "/opt/edge-hub")
    .replaceAll(process.execPath, "/usr/bin/node");
  return { before, installed: JSON.parse(installed) };
}
