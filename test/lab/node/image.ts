import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { chmodSync, copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { create } from "tar";
import { BUSYBOX_IMAGE } from "../objects.js";
import { scratchDir } from "../scratch.js";
import { findProgram } from "../tools.js";

let archive: string | undefined;

/** A Docker archive around the machine's static busybox. It is the sandbox image too, so no registry is needed. */
export function busyboxArchive(): string {
  archive ??= assemble(findProgram("busybox") as string);
  return archive;
}

function assemble(busybox: string): string {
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

  const digest = createHash("sha256")
    .update(readFileSync(join(dir, "layer.tar")))
    .digest("hex");
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    config: { Env: ["PATH=/bin"], Cmd: ["sleep", "2147483647"] },
    rootfs: { type: "layers", diff_ids: [`sha256:${digest}`] },
  };
  const manifest = [{ Config: "config.json", RepoTags: [BUSYBOX_IMAGE], Layers: ["layer.tar"] }];
  writeFileSync(join(dir, "config.json"), JSON.stringify(config));
  writeFileSync(join(dir, "manifest.json"), JSON.stringify(manifest));
  const file = join(dir, "image.tar");
  create({ sync: true, cwd: dir, file }, ["manifest.json", "config.json", "layer.tar"]);
  return file;
}
