import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { chmodSync, copyFileSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { create } from "tar";
import { BUSYBOX_IMAGE } from "../objects.js";
import { scratchDir } from "../scratch.js";
import { findProgram, tool } from "../tools.js";

/** The name of the image that `etcdArchive` makes. No registry has it. */
export const ETCD_IMAGE = "registry.lab.invalid/etcd:lab";

interface Image {
  layer: Buffer;
  config: Buffer;
}

let layer: Buffer | undefined;
let archive: string | undefined;
let etcd: Promise<string> | undefined;

export const digestOf = (bytes: Buffer | string) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** The layer and the configuration of an image around the machine's static busybox. Other labels give another image. */
export function busyboxImage(labels?: Record<string, string>): Image {
  layer ??= makeLayer(findProgram("busybox") as string);
  return imageOf(layer, { Env: ["PATH=/bin"], Cmd: ["sleep", "2147483647"], Labels: labels });
}

/** That image as a Docker archive. It is the sandbox image too, so no registry is needed. */
export function busyboxArchive(): string {
  archive ??= archiveOf(BUSYBOX_IMAGE, busyboxImage());
  return archive;
}

/** The lab's etcd as a Docker archive. Like the stock images, it has /usr/local/bin/etcd and no shell. */
export function etcdArchive(): Promise<string> {
  etcd ??= tool("etcd").then((program) => {
    const root = scratchDir("image");
    const libraries = spawnSync("ldd", [program], { encoding: "utf8" }).stdout?.match(/\/\S+/g) ?? [];
    for (const [from, to] of [[program, "/usr/local/bin/etcd"], ...libraries.map((path) => [path, path])]) {
      mkdirSync(join(root, dirname(to)), { recursive: true });
      copyFileSync(from, join(root, to));
    }
    const file = join(scratchDir("image"), "layer.tar");
    create({ sync: true, cwd: root, file }, readdirSync(root));
    return archiveOf(ETCD_IMAGE, imageOf(readFileSync(file), { Env: ["PATH=/usr/local/bin"], Cmd: ["etcd"] }));
  });
  return etcd;
}

function imageOf(layer: Buffer, settings: object): Image {
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    config: settings,
    rootfs: { type: "layers", diff_ids: [digestOf(layer)] },
  };
  return { layer, config: Buffer.from(JSON.stringify(config)) };
}

function archiveOf(name: string, image: Image): string {
  const dir = scratchDir("image");
  const manifest = [{ Config: "config.json", RepoTags: [name], Layers: ["layer.tar"] }];
  const files = { "manifest.json": JSON.stringify(manifest), "config.json": image.config, "layer.tar": image.layer };
  for (const [file, content] of Object.entries(files)) writeFileSync(join(dir, file), content);
  create({ sync: true, cwd: dir, file: join(dir, "image.tar") }, Object.keys(files));
  return join(dir, "image.tar");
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
