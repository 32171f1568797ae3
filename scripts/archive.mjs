// `npm run archive`: the package and a Node in one file, for machines that have no Node.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const USAGE = "npm run archive -- [--node FILE] [--package FILE.tgz] [--out DIR]";
/** By the machine field of an ELF header. These are the ones for which the store ships a build. */
const ARCHITECTURES = { 40: "arm", 62: "x64", 183: "arm64" };
const LAUNCHER = `#!/bin/sh
home=$(dirname "$(dirname "$(readlink -f "$0")")")
exec "$home/libexec/node" "$home/dist/cli/main.js" "$@"
`;

const root = fileURLToPath(new URL("..", import.meta.url));
const fromUser = (path) => resolve(process.env.INIT_CWD ?? ".", path);
const run = (command, ...args) =>
  execFileSync(command, args, { cwd: root, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });

function architectureOf(node) {
  const header = fs.readFileSync(node);
  const architecture = header.toString("latin1", 0, 4) === "\x7fELF" && ARCHITECTURES[header.readUInt16LE(18)];
  // A distribution's Node is a small program that needs that distribution's libnode.
  const needsLibnode = header.length < 10e6;
  if (architecture && !needsLibnode) return architecture;
  throw new Error(`${node} is not a whole Node for Linux; give --node the bin/node of a download from nodejs.org`);
}

function licenceOf(node) {
  const places = ["../LICENSE", "../share/doc/nodejs/LICENSE"].map((path) => join(dirname(node), path));
  const licence = places.find((path) => fs.existsSync(path));
  if (!licence) throw new Error(`Node's licence must go with it, and is not at ${places[0]}; put it there`);
  return licence;
}

function makeArchive(work) {
  const text = { type: "string" };
  const { values } = parseArgs({ options: { node: text, package: text, out: text } });
  const node = fs.realpathSync(fromUser(values.node ?? process.execPath));
  const [architecture, licence] = [architectureOf(node), licenceOf(node)];

  if (!values.package) run("npm", "pack", "--loglevel=error", `--pack-destination=${work}`);
  run("tar", "-xzpf", values.package ? fromUser(values.package) : join(work, fs.readdirSync(work)[0]), "-C", work);
  const { name, version } = JSON.parse(fs.readFileSync(join(work, "package/package.json"), "utf8"));
  const folder = `${name}-${version}`;
  const home = join(work, folder);
  fs.renameSync(join(work, "package"), home);
  for (const each of ["bin", "libexec"]) fs.mkdirSync(join(home, each));
  fs.writeFileSync(join(home, "bin/edgehub"), LAUNCHER, { mode: 0o755 });
  fs.copyFileSync(node, join(home, "libexec/node"));
  fs.copyFileSync(licence, join(home, "libexec/node.LICENSE"));
  const builds = join(home, "node_modules/classic-level/prebuilds");
  for (const build of fs.readdirSync(builds))
    if (build !== `linux-${architecture}`) fs.rmSync(join(builds, build), { recursive: true });

  const out = fromUser(values.out ?? ".");
  fs.mkdirSync(out, { recursive: true });
  const archive = join(out, `${folder}-linux-${architecture}.tar.gz`);
  // Root runs these files, so they must not belong to whoever has the builder's user ID on the node.
  run("tar", "-czf", archive, "--owner=0", "--group=0", "--numeric-owner", "-C", work, folder);
  return archive;
}

process.umask(0o022);
const work = fs.mkdtempSync(join(tmpdir(), "edgehub-archive-"));
try {
  console.log(makeArchive(work));
} catch (error) {
  console.error(`${error.message}\nUsage: ${USAGE}`);
  process.exitCode = 1;
} finally {
  fs.rmSync(work, { recursive: true, force: true });
}
