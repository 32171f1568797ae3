// Builds each command as a few files. Loading some 400 modules one by one took almost half of the hub's start.
import { chmodSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));

/** What every hub loads. Other libraries stay in node_modules, where only their feature reads them. */
const BUNDLED = ["classic-level", "lru-cache", "pino", "prom-client", "protobufjs/minimal.js"];
/** Of these, main.js and the commands must see one copy. */
const SHARED = ["src/base/errors", "src/v8-tuning/index"];
const COMMANDS = readdirSync(join(root, "src/cli"))
  .filter((file) => file.endsWith("-command.ts"))
  .map((file) => `src/cli/${basename(file, ".ts")}`);
/** The hub's command takes kubelet's port before it reads this, the largest. */
const HUB = "src/hub/run-hub";
const FILES = ["src/cli/main", ...COMMANDS, HUB, ...SHARED];

/** A file is named after its source, or after its folder where the source is that folder's entry file. */
const nameOf = (file) => basename(file.replace(/(\/index)?(\.js)?$/, ""));

const outside = (isHub) => ({
  name: "what stays outside a file",
  setup({ onResolve }) {
    // It finds the store's native code beside itself.
    onResolve({ filter: /^\.\/binding$/ }, () => ({ path: "classic-level/binding.js", external: true }));
    onResolve({ filter: /./ }, ({ path, importer, resolveDir, kind }) => {
      if (!importer.startsWith(join(root, "src"))) return undefined;
      // Both of the hub's files need it.
      if (path === "yaml") return { path: "./yaml.js", external: true };
      if (!path.startsWith(".")) return BUNDLED.includes(path) ? undefined : { path, external: true };
      const isOwnFile = FILES.some((file) => join(root, `${file}.js`) === join(resolveDir, path));
      if (isOwnFile) return { path: `./${nameOf(path)}.js`, external: true };
      // A feature's index.ts loads its code on demand. Only the hub runs that: other commands just read the flags.
      const isFeatureCode = kind === "dynamic-import" && basename(importer) === "index.ts";
      return isFeatureCode && !isHub ? { path, external: true } : undefined;
    });
  },
});

/** One other character would make V8 hold the whole file in two bytes for each. */
function asAscii(code) {
  return code.replace(/[\u0080-\uffff]/g, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Returns the main file. `plugins` are esbuild's. */
export async function buildInto(dist, plugins = []) {
  const common = { absWorkingDir: root, bundle: true, platform: "node", target: "node20", logLevel: "warning" };
  const bundle = (entryPoints, isHub) =>
    build({
      ...common,
      entryPoints,
      outdir: join(dist, "cli"),
      write: false,
      // Importing one of Node's modules as an ES module also loads all that it would load on demand.
      format: "cjs",
      supported: { "dynamic-import": false },
      define: { "import.meta.url": "FILE_URL" },
      banner: { js: '"use strict";const FILE_URL=require("node:url").pathToFileURL(__filename);' },
      // V8 keeps the whole text in memory. The names stay, for stack traces.
      minifyWhitespace: true,
      minifySyntax: true,
      lineLimit: 200,
      plugins: [...plugins, outside(isHub)],
    });
  const entryOf = (file) => ({ in: `${file}.ts`, out: nameOf(file) });
  const others = [...FILES.filter((file) => file !== HUB).map(entryOf), { in: "yaml", out: "yaml" }];
  const results = await Promise.all([bundle([entryOf(HUB)], true), bundle(others, false)]);
  const outputFiles = results.flatMap((result) => result.outputFiles);
  rmSync(dist, { recursive: true, force: true });
  mkdirSync(join(dist, "cli"), { recursive: true });
  for (const { path, text } of outputFiles) writeFileSync(path, asAscii(text));
  writeFileSync(join(dist, "package.json"), '{ "type": "commonjs" }\n');
  await build({
    ...common,
    entryPoints: ["src/certificates/make-signing-request.ts"],
    outfile: join(dist, "make-signing-request.mjs"),
    format: "esm",
    packages: "external",
  });
  const main = join(dist, "cli/main.js");
  chmodSync(main, 0o755);
  return main;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await buildInto(join(root, "dist"));
