/** Reads the `--config` file: a YAML or JSON mapping from flag names to values. */
import { dirname, isAbsolute, resolve } from "node:path";
import * as yaml from "yaml";
import { InputError } from "../errors.js";
import { readTextFileSync } from "../fs/text-file.js";
import { flagNamed, type GivenFlags } from "./flag-sources.js";
import type { Flag, FlagTable } from "./flags.js";
import { nearestName } from "./nearest-name.js";

/** Where `edgehub install` writes the hub's settings. */
export const HUB_CONFIG_FILE = "/etc/edgehub/config.yaml";

/** This is far above any list of settings. It keeps a wrong path from filling the memory. */
const MAX_FILE_BYTES = 1024 * 1024;
const EXAMPLE = "write one setting on each line, such as node-name: edge-1";

interface Entry {
  key: string;
  line: number;
  /** The source text, so that `007` and `1.10` are not read as numbers. It is null for a key with no value. */
  value: string | string[] | null;
}

export function isPath({ placeholder = "" }: Flag<unknown>): boolean {
  return /^(FILE|DIR)(,|$)/.test(placeholder);
}

interface ConfigOptions {
  command: string;
  /** The file may be the hub's, with keys that this command lacks. */
  hasHubKeys: boolean;
}

export function readConfigFile(path: string, table: FlagTable, options: ConfigOptions): GivenFlags {
  const text = readTextFileSync(path, "the configuration file", "check --config or EDGEHUB_CONFIG", MAX_FILE_BYTES);
  return parseConfig(text, path, table, options);
}

export function parseConfig(
  text: string,
  path: string,
  table: FlagTable,
  { command, hasHubKeys }: ConfigOptions,
): GivenFlags {
  const flags: GivenFlags = new Map();
  const isWanted = (key: string, line: number): boolean => {
    if (flagNamed(table, key)) return true;
    const nearest = nearestName(key, Object.keys(table));
    if (hasHubKeys && !nearest) return false;
    throw new InputError(
      `unknown key ${JSON.stringify(key.slice(0, 80))} in ${path}, line ${line}`,
      nearest ? `did you mean ${nearest}?` : `the keys are the flags of ${command} --help, without the leading dashes`,
    );
  };
  for (const { key, line, value } of entriesOf(text, path, isWanted)) {
    const known = flagNamed(table, key);
    if (!known || value === null) continue;
    const origin = `${key} in ${path}, line ${line},`;
    if (Array.isArray(value) && !known.repeatable) throw new InputError(`${origin} is a list`, "give it one value");
    // As in a kubeconfig, a relative path starts from the file's folder.
    const resolved = (text: string): string =>
      isPath(known) && text && !isAbsolute(text) ? resolve(dirname(path), text) : text;
    const texts = [value].flat().flatMap((text) => (known.repeatable ? text.split(/[,\n]/) : text));
    flags.set(key, { text: texts.map((text) => resolved(text.trim())).join(","), origin });
  }
  return flags;
}

function entriesOf(text: string, path: string, isWanted: (key: string, line: number) => boolean): Entry[] {
  const lineCounter = new yaml.LineCounter();
  // Text copied from a web page has no-break spaces, and some editors allow comment lines in JSON.
  const plain = text.replaceAll("\u00a0", " ").replace(/^[ \t]*\/\/.*$/gm, "");
  const documents = yaml.parseAllDocuments(plain, { lineCounter });
  // The parser's own messages quote the line, which may hold a token.
  const [error] = documents.flatMap(({ errors }) => errors);
  if (error) {
    const where = `line ${error.linePos?.[0].line} (${error.code.toLowerCase().replaceAll("_", " ")})`;
    throw new InputError(`${path} is not valid YAML or JSON at ${where}`, EXAMPLE);
  }
  const isNull = (node: unknown): boolean => node === null || (yaml.isScalar(node) && node.value === null);
  const [document, another] = documents.filter(({ contents }) => !isNull(contents));
  if (!document) return [];
  if (another) throw new InputError(`${path} holds several documents`, "take out the --- between the settings");
  if (!yaml.isMap(document.contents)) throw new InputError(`${path} is not a mapping of settings`, EXAMPLE);

  const resolveAlias = (node: unknown): unknown => (yaml.isAlias(node) ? node.resolve(document) : node);
  return document.contents.items.flatMap((pair) => {
    const { line } = lineCounter.linePos(pair.key?.range[0] ?? 0);
    const key = yaml.isScalar(pair.key) ? pair.key.source : "";
    if (!isWanted(key, line)) return [];
    const textOf = (node: unknown): string => {
      if (yaml.isScalar(node)) return node.source ?? "";
      throw new InputError(`${key} in ${path}, line ${line}, is not a plain value`, "check its indentation and quotes");
    };
    const node = resolveAlias(pair.value);
    if (!yaml.isSeq(node)) return { key, line, value: isNull(node) ? null : textOf(node) };
    const items = node.items.map(resolveAlias).filter((item) => !isNull(item));
    return { key, line, value: items.map(textOf) };
  });
}
