// npm's `prepare`: builds dist when the project is packed, or installed from git or from a folder.
import { execSync } from "node:child_process";
import { existsSync, lstatSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { fileURLToPath } from "node:url";

const { env } = process;
const root = realpathSync(fileURLToPath(new URL("..", import.meta.url)));
const isGlobal = env.npm_config_global === "true" || env.npm_config_location === "global";
const installsHere = ["ci", "install"].includes(env.npm_command) && realpathSync(env.INIT_CWD ?? root) === root;

// A contributor's `npm ci` needs no build, as each task builds for itself. Nor does the `npm install` that npm runs
// in its clone of a git URL, as this script is run again after it.
if (!installsHere || (isGlobal && !env._PACOTE_NO_PREPARE_)) {
  if (isGlobal) unlinkClone();
  build();
}

/**
 * In a global install, npm's `npm install` in its clone is global too (npm/cli#8440). It fetches no tools, and puts a
 * link to the clone, which is about to be deleted, where the package is to go. That would also wreck dependencies
 * that were being unpacked there, which is one reason why package.json bundles them.
 */
function unlinkClone() {
  const place = `${env.npm_config_global_prefix}/lib/node_modules/${env.npm_package_name}`;
  const isLink = lstatSync(place, { throwIfNoEntry: false })?.isSymbolicLink();
  if (!/[/\\]git-clone[^/\\]*$/.test(root) || !isLink || realpathSync(place) !== root) return;
  unlinkSync(place);
  mkdirSync(place);
}

function build() {
  // The output goes to stderr, since `npm pack` prints the file's name on stdout.
  const run = (line) => execSync(line, { cwd: root, stdio: ["ignore", 2, 2] });
  if (!existsSync(`${root}/node_modules/esbuild`)) {
    const here = "--global=false --location=project --prefix=. --dry-run=false";
    run(`npm ci ${here} --include=dev --ignore-scripts --no-audit --no-fund`);
  }
  run("node scripts/build.mjs");
}
