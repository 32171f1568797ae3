import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { flag, parseCommandLine, parseFlags } from "../../src/base/config/flags.js";
import { HubClient } from "../lab/hub.js";
import { freePort, newHubPlace, runEdgehub, scratchDir, spawnEdgehub, writeKubeconfig } from "../lab/index.js";

const table = {
  "node-name": flag.text("NAME", ""),
  "root-dir": flag.text("DIR", "", "/default"),
  "serve-port": flag.port("", 10267),
  "enable-dummy-if": flag.switch("", true),
  "server-addr": flag.list("URL", "", undefined, "default"),
  v: { ...flag.text("N", ""), hidden: true },
};

function fileWith(content) {
  const file = join(scratchDir("config"), "config.yaml");
  writeFileSync(file, content);
  return file;
}

const read = (content, options) => parseFlags("edgehub", table, ["--config", fileWith(content)], options);

afterEach(() => vi.unstubAllEnvs());

test("the command line counts over the environment, that over the file, and a list is replaced whole", () => {
  vi.stubEnv("EDGEHUB_CONFIG", fileWith("node-name: file\nserve-port: 1\nroot-dir: /file\nserver-addr: [a, b]\n"));
  vi.stubEnv("EDGEHUB_NODE_NAME", "environment");
  vi.stubEnv("EDGEHUB_SERVE_PORT", "2");
  vi.stubEnv("EDGEHUB_ROOT_DIR", "");
  expect(parseFlags("edgehub", table, ["--serve-port=3", "--server-addr=c", "--server-addr", "d", "-v=2"])).toEqual({
    "node-name": "environment",
    "root-dir": "/file",
    "serve-port": 3,
    "enable-dummy-if": true,
    "server-addr": ["c", "d"],
    v: "2",
  });
});

const YAML = "node-name: 007\nserve-port: 9\nenable-dummy-if: false\nserver-addr:\n  - a\n  - b\n";
const VALUES = { "node-name": "007", "serve-port": 9, "enable-dummy-if": false, "server-addr": ["a", "b"] };

test.each([
  ["YAML", YAML],
  ["CRLF and a byte-order mark", `\ufeff${YAML.replaceAll("\n", "\r\n")}`],
  ["UTF-16", Buffer.from(`\ufeff${YAML}`, "utf16le")],
  ["markers and comments", `---\n# The till\n${YAML}root-dir: # none\n---\n`],
  ["other spellings", "node-name: '007'\nserve-port: \"9\"\nenable-dummy-if: No\nserver-addr: a, b"],
  ["JSON with tabs", JSON.stringify(VALUES, null, "\t")],
  ["no-break spaces", YAML.replaceAll(" ", "\u00a0")],
  ["JSON with a comment", `// The till\n${JSON.stringify(VALUES)}`],
  ["JSON on one line", JSON.stringify({ ...VALUES, "root-dir": null })],
])("a file in %s gives the same settings", (_, content) => {
  expect(read(content)).toEqual({ ...VALUES, "root-dir": "/default", v: "" });
});

test("a relative path starts from the file's folder, and an empty list turns a default off", () => {
  const file = fileWith("root-dir: state\nserver-addr: []\n");
  expect(parseFlags("edgehub", table, ["--config", file])).toMatchObject({
    "root-dir": join(dirname(file), "state"),
    "server-addr": [],
  });
});

test.each([
  ["\nnode-nmae: a", /unknown key "node-nmae" in \S+, line 2; did you mean node-name\?/],
  ["enableDummyIf: true", /did you mean enable-dummy-if\?/],
  ["--serve-port: 1", /did you mean serve-port\?/],
  ["hub:\n  node-name: a", /unknown key "hub" .* the flags of edgehub --help/],
  ["serve-port: many", /serve-port in \S+, line 1, cannot be "many"; give a port/],
  ["node-name: [a, b]", /node-name .* is a list; give it one value/],
  ["node-name:\n  is: a", /node-name .* is not a plain value/],
  ["node-name: *missing", /node-name .* is not a plain value/],
  ["node-name: a\nnode-name: b", /at line 2 \(duplicate key\)/],
  ["node-name: a\n---\nserve-port: 1", /several documents/],
  ["node-name=a", /is not a mapping of settings/],
  ['node-name: "abcdef.0123456789abcdef', /^(?!.*abcdef).*not valid YAML or JSON/],
])("the file %j is refused with its cause", (content, message) => {
  expect(() => read(content)).toThrow(message);
});

test("a command for this node's hub passes over the hub's other keys, but not over a slip in its own", () => {
  const options = { sharedWithHub: ["serve-port"] };
  expect(read("lb-mode: rr\nserve-port: 9", options)["serve-port"]).toBe(9);
  expect(() => read("serve-prot: 9", options)).toThrow(/did you mean serve-port\?/);
});

test("a command takes as many plain arguments as it says", () => {
  const parse = (...args) => parseCommandLine("edgehub", table, args, { maxPositionals: 2 });
  expect(parse("a", "--serve-port", "9", "--enable-dummy-if", "b").positionals).toEqual(["a", "b"]);
  expect(() => parse("a", "b", "c")).toThrow(/unexpected argument "c"/);
});

test("the built command names a bad variable, a misspelt one and a missing file", async () => {
  const bad = await runEdgehub(["controller"], { env: { EDGEHUB_LOG_LEVEL: "loud", EDGEHUB_KUBECONFG: "x" } });
  expect(bad.code).toBe(1);
  expect(bad.stderr).toMatch(/EDGEHUB_KUBECONFG is ignored; did you mean EDGEHUB_KUBECONFIG\?/);
  expect(bad.stderr).toMatch(/EDGEHUB_LOG_LEVEL cannot be "loud"/);
  expect((await runEdgehub(["--config", "/no/such.yaml"])).stderr).toMatch(/\/no\/such.yaml: it does not exist/);
});

test("a hub starts from a file and the environment, with no flag", async () => {
  const { ports } = await newHubPlace();
  const file = fileWith(`
    kubeconfig: ${writeKubeconfig({ url: `http://127.0.0.1:${await freePort()}` })}
    root-dir: state
    disk-cache-path: cache
    enable-dummy-if: false
    proxy-port: ${ports.proxy}
    proxy-secure-port: ${ports.secure}
    serve-port: ${ports.serve}`);
  const hub = spawnEdgehub([], { env: { EDGEHUB_CONFIG: file, EDGEHUB_NODE_NAME: "from-environment" } });
  const client = new HubClient(ports);
  await hub.waitUntil(() => client.isReady());
  expect((await client.status()).node).toBe("from-environment");
  expect(await hub.stop()).toBe(0);
});
