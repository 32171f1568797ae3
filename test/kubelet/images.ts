import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { EDGEHUB, findProgram, type LabNode, mustRun, scratchDir } from "../lab/index.js";

const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url));

/** With no Docker and no registry: an image of this machine's programs and their libraries, at the same paths. */
export async function importImage(node: LabNode, name: string, programs: Record<string, string>, files: string[] = []) {
  const dir = scratchDir("image");
  const paths = Object.values(programs);
  const libraries = paths.flatMap((path) => librariesOf(path));
  const layer = join(dir, "layer.tar");
  const all = [...new Set([...paths, ...libraries, ...files])];
  await mustRun("tar", ["-chf", layer, "--hard-dereference", "--mode=a+rX", ...all]);
  mkdirSync(join(dir, "commands"));
  for (const [command, path] of Object.entries(programs)) symlinkSync(path, join(dir, "commands", command));
  await mustRun("tar", ["-rf", layer, "--mode=a+rX", "-C", dir, "commands"]);

  const digest = createHash("sha256").update(readFileSync(layer)).digest("hex");
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    config: { Env: ["PATH=/commands", `LD_LIBRARY_PATH=${[...new Set(libraries.map(dirname))].join(":")}`] },
    rootfs: { type: "layers", diff_ids: [`sha256:${digest}`] },
  };
  writeFileSync(join(dir, "config.json"), JSON.stringify(config));
  const manifest = [{ Config: "config.json", RepoTags: [name], Layers: [basename(layer)] }];
  writeFileSync(join(dir, "manifest.json"), JSON.stringify(manifest));
  const script = 'tar -c -C "$0" manifest.json config.json layer.tar | ctr -n k8s.io images import - && rm -r "$0"';
  await mustRun(...node.kubelet.machine().wrap("sh", ["-c", script, dir]), { timeoutMs: 180_000 });
}

/** What deploy/Dockerfile puts in its image. */
export function importHubImage(node: LabNode, name: string): Promise<void> {
  const { packages } = JSON.parse(readFileSync(join(CHECKOUT, "package-lock.json"), "utf8"));
  const needed = Object.keys(packages).filter((path) => path && !packages[path].dev);
  const programs = { edgehub: EDGEHUB, node: process.execPath, env: "/usr/bin/env", ip: findProgram("ip") as string };
  const files = ["package.json", "dist", ...needed].map((path) => join(CHECKOUT, path));
  return importImage(node, name, programs, files);
}

function librariesOf(program: string): string[] {
  try {
    return execFileSync("ldd", [program], { encoding: "utf8", stdio: "pipe" }).match(/\/\S+(?= \()/g) ?? [];
  } catch {
    // A script, or a static program.
    return [];
  }
}
