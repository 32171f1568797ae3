import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { chmodSync, copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { create } from "tar";
import { BUSYBOX_IMAGE } from "../objects.js";
import { scratchDir } from "../scratch.js";
import { findProgram } from "../tools.js";

let layer: Buffer | undefined;
let archive: string | undefined;

export const digestOf = (bytes: Buffer | string) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** The layer and the configuration of an image around the machine's static busybox. Other labels give another image. */
export function busyboxImage(labels?: Record<string, string>) {
  layer ??= makeLayer(findProgram("busybox") as string);
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    config: { Env: ["PATH=/bin"], Cmd: ["sleep", "2147483647"], Labels: labels },
    rootfs: { type: "layers", diff_ids: [digestOf(layer)] },
  };
  return { layer, config: Buffer.from(JSON.stringify(config)) };
}

/** That image as a Docker archive. It is the sandbox image too, so no registry is needed. */
export function busyboxArchive(): string {
  if (archive) return archive;
  const dir = scratchDir("image");
  const image = busyboxImage();
  const manifest = [{ Config: "config.json", RepoTags: [BUSYBOX_IMAGE], Layers: ["layer.tar"] }];
  const files = { "manifest.json": JSON.stringify(manifest), "config.json": image.config, "layer.tar": image.layer };
  for (const [name, content] of Object.entries(files)) writeFileSync(join(dir, name), content);
  archive = join(dir, "image.tar");
  create({ sync: true, cwd: dir, file: archive }, Object.keys(files));
  return archive;
}

function makeLayer(busybox: string): Buffer {
  const dir = scratchDir("image");
  const root = join(dir, "root");
  const folders = ["bin", "etc", "tmp"];
  for (const folder of folders) mkdirSync(join(root, folder), { recursive: true });
  chmodSync(join(root, "tmp"), 0o1777);
  copyFileSync(busybox, join(root, "bin/busybox"));
  for (const applet of execFileSync(busybox, ["--list"], { encoding: "utf8" }).trim().split("\n")) {
    if (applet !== "busybox") symlinkSync("busybox", join(root, "bin", applet));
  }
  create({ sync: true, cwd: root, file: join(dir, "layer.tar") }, folders);
  return readFileSync(join(dir, "layer.tar"));
}
