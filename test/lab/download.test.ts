import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { create } from "tar";
import { afterAll, beforeAll, expect, test } from "vitest";
import { unpackArchive } from "./envtest.js";
import { freePort, mustRun, run, scratchDir } from "./index.js";
import { installOnce } from "./tools.js";

/** The published archive's layout, with scripts for programs. */
function smallArchive() {
  const dir = scratchDir("archive");
  mkdirSync(join(dir, "controller-tools/envtest"), { recursive: true });
  for (const name of ["etcd", "kube-apiserver", "kubectl"]) {
    writeFileSync(join(dir, "controller-tools/envtest", name), `#!/bin/sh\necho ${name}\n`, { mode: 0o755 });
  }
  create({ sync: true, gzip: true, cwd: dir, file: join(dir, "envtest.tar.gz") }, ["controller-tools"]);
  return readFileSync(join(dir, "envtest.tar.gz"));
}

const archive = smallArchive();
const sha512 = createHash("sha512").update(archive).digest("hex");
const server = createServer((request, response) => {
  if (request.url === "/release") response.writeHead(302, { location: "/archive" }).end();
  else if (request.url === "/archive") response.end(archive);
  else if (request.url === "/cut-short") {
    response
      .writeHead(200, { "content-length": archive.length })
      .write(archive.subarray(0, 50), () => response.destroy());
  } else response.writeHead(404).end();
});
let url: string;

beforeAll(async () => {
  const port = await freePort();
  await once(server.listen(port, "127.0.0.1"), "listening");
  url = `http://127.0.0.1:${port}`;
});
afterAll(() => server.close());

function install(cache, path, hash, report = (_detail) => {}) {
  return installOnce(join(cache, "servers"), (dir) => unpackArchive({ url: url + path, sha512: hash }, dir, report));
}

test("an archive with the pinned hash is installed once, also by two runs at the same time", async () => {
  const cache = scratchDir();
  const reports = [];
  await Promise.all([1, 2].map(() => install(cache, "/release", sha512, (detail) => reports.push(detail))));
  expect(await mustRun(join(cache, "servers/bin/kube-apiserver"), [])).toBe("kube-apiserver\n");
  expect(readdirSync(cache)).toEqual(["servers", expect.stringMatching(/^servers\./)]);
  expect(reports.at(-1)).toMatch(/ of .* MB$/);
});

test.each([
  ["another hash", "/archive", "0".repeat(128), /does not have the pinned SHA-512/],
  ["a missing file", "/missing", sha512, /HTTP 404.*KUBEBUILDER_ASSETS/],
  ["a broken connection", "/cut-short", sha512, /Cannot download.*KUBEBUILDER_ASSETS/],
])("a download with %s says so, and leaves nothing behind", async (_name, path, hash, message) => {
  const cache = scratchDir();
  await expect(install(cache, path, hash)).rejects.toThrow(message);
  expect(readdirSync(cache)).toEqual([]);
});

test("servers in KUBEBUILDER_ASSETS are used, and nothing is installed", async () => {
  const assets = scratchDir();
  await install(assets, "/archive", sha512);
  const cache = scratchDir();
  const env = { KUBEBUILDER_ASSETS: join(assets, "servers/bin"), XDG_CACHE_HOME: cache, EDGEHUB_LAB_KUBERNETES: "" };
  const outcome = await run(process.execPath, ["--import", "tsx", "scripts/fetch-servers.ts"], { env });
  expect(outcome.code, outcome.stderr).toBe(0);
  expect(readdirSync(cache)).toEqual([]);
});
