/** Declares flags as data, so that parsing, the help text and the reference all come from one table. */
import { existsSync } from "node:fs";
import { InputError } from "../errors.js";
import { HUB_CONFIG_FILE, readConfigFile } from "./config-file.js";
import { parseDuration } from "./duration.js";
import { type GivenFlags, readArguments, readEnvironment } from "./flag-sources.js";

export interface Flag<Value> {
  help: string;
  /** The value's name in the help text, such as `FILE`. A switch has none. */
  placeholder?: string;
  /** The default, as a user would type it. */
  fallback: string;
  /** Describes the valid values, for the error message. */
  expects: string;
  /** Returns undefined if the text is not a valid value. */
  parse(text: string): Value | undefined;
  /** Whether a repeated flag adds to its earlier values. */
  repeatable?: boolean;
  /** A hidden flag is accepted, but left out of the help text and the reference. */
  hidden?: boolean;
}

export type FlagTable = Record<string, Flag<unknown>>;
export type Settings<Table extends FlagTable> = {
  [Name in keyof Table]: Table[Name] extends Flag<infer Value> ? Value : never;
};

const SIZE_UNITS: Record<string, number> = { "": 1, k: 1e3, M: 1e6, G: 1e9, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30 };
/** Go's spellings of booleans, as in `--enable-dummy-if=false`, and YAML's. */
const BOOLEANS = new Map([
  ...["true", "t", "1", "yes", "on"].map((word) => [word, true] as const),
  ...["false", "f", "0", "no", "off"].map((word) => [word, false] as const),
]);

export const flag = {
  text: (placeholder: string, help: string, fallback = ""): Flag<string> => ({
    help,
    placeholder,
    fallback,
    expects: "text",
    parse: (text) => text,
  }),
  switch: (help: string, fallback = false): Flag<boolean> => ({
    help,
    fallback: String(fallback),
    expects: "true or false",
    parse: (text) => BOOLEANS.get(text.toLowerCase()),
  }),
  port: (help: string, fallback: number): Flag<number> => ({
    help,
    placeholder: "PORT",
    fallback: String(fallback),
    expects: "a port from 1 to 65535",
    parse: (text) => (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= 65535 ? Number(text) : undefined),
  }),
  choice: <Choice extends string>(help: string, ...choices: [Choice, ...Choice[]]): Flag<Choice> => ({
    help,
    placeholder: choices.join("|"),
    fallback: choices[0],
    expects: `one of ${choices.join(", ")}`,
    parse: (text) => choices.find((choice) => choice === text),
  }),
  /** In bytes. */
  size: (help: string, fallback: string): Flag<number> => ({
    help,
    placeholder: "SIZE",
    fallback,
    expects: "a size such as 512Mi or 2Gi",
    parse(text) {
      const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)([kMG]|[KMG]i)?B?$/.exec(text) ?? [];
      return Number(amount) * (SIZE_UNITS[unit] ?? 0) || undefined;
    },
  }),
  /** In milliseconds. */
  duration: (help: string, fallback: string): Flag<number> => ({
    help,
    placeholder: "DURATION",
    fallback,
    expects: "a duration such as 15s or 1h30m",
    parse: (text) => Math.max(0, parseDuration(text) ?? 0) || undefined,
  }),
  /** Comma-separated, and repeatable. */
  list: <Entry = string>(
    placeholder: string,
    help: string,
    entry: { expects: string; parse(text: string): Entry | undefined } = {
      expects: "names",
      parse: (text) => text as Entry,
    },
    fallback = "",
  ): Flag<Entry[]> => ({
    help,
    placeholder: `${placeholder},...`,
    fallback,
    repeatable: true,
    expects: `${entry.expects}, separated by commas`,
    parse(text) {
      const entries = text.split(",").flatMap((part) => (part.trim() ? [entry.parse(part.trim())] : []));
      return entries.every((parsed) => parsed !== undefined) ? entries : undefined;
    },
  }),
};

/** Every command has this flag. */
export const configFlag = {
  config: flag.text("FILE", "Settings in YAML or JSON, with the flags' names as keys."),
};

export interface CommandLineOptions<Table> {
  /** How many positional arguments the command takes at most. */
  maxPositionals?: number;
  /**
   * For a command that works on this node's hub, these flags mean the same as the hub's. The command reads them from
   * the installed hub's configuration file, and ignores the hub's other keys in a `--config` file.
   */
  sharedWithHub?: (keyof Table & string)[];
}

export interface CommandLine<Table extends FlagTable> {
  settings: Settings<Table>;
  positionals: string[];
  /** The flags that were set explicitly. */
  given: GivenFlags;
}

/** The order of precedence is the command line, the environment, the configuration file, and the defaults. */
export function parseCommandLine<Table extends FlagTable>(
  command: string,
  table: Table,
  args: string[],
  { maxPositionals = 0, sharedWithHub }: CommandLineOptions<Table> = {},
): CommandLine<Table> {
  const withConfig = { ...table, ...configFlag };
  const { flags, positionals } = readArguments(command, withConfig, args, maxPositionals);
  const direct = new Map([...readEnvironment(withConfig, process.env), ...flags]);
  const path = direct.get("config")?.text;
  direct.delete("config");
  const fromFile = path
    ? readConfigFile(path, table, { command, hasHubKeys: sharedWithHub !== undefined })
    : installedSettings(command, table, sharedWithHub);
  const given = new Map([...fromFile, ...direct]);
  return { settings: settingsOf(table, given), positionals, given };
}

export function settingsOf<Table extends FlagTable>(table: Table, given: GivenFlags): Settings<Table> {
  const settings = Object.entries(table).map(([name, { fallback, parse, expects }]) => {
    const { text, origin } = given.get(name) ?? { text: fallback, origin: `--${name}` };
    const value = parse(text);
    if (value === undefined) throw new InputError(`${origin} cannot be ${JSON.stringify(text)}`, `give ${expects}`);
    return [name, value];
  });
  return Object.fromEntries(settings);
}

export function parseFlags<Table extends FlagTable>(
  command: string,
  table: Table,
  args: string[],
  options?: CommandLineOptions<Table>,
): Settings<Table> {
  return parseCommandLine(command, table, args, options).settings;
}

function installedSettings(command: string, table: FlagTable, shared: string[] | undefined): GivenFlags {
  if (!shared || !existsSync(HUB_CONFIG_FILE)) return new Map();
  const sharedTable = Object.fromEntries(Object.entries(table).filter(([name]) => shared.includes(name)));
  try {
    return readConfigFile(HUB_CONFIG_FILE, sharedTable, { command, hasHubKeys: true });
  } catch (error) {
    // The user did not name this file, and it may be readable only by root. The hub itself reports errors in it.
    if (error instanceof InputError) return new Map();
    throw error;
  }
}

export function describeFlags(table: FlagTable): string {
  const describe = ([name, { help, placeholder, fallback }]: [string, Flag<unknown>]): string => {
    const byDefault = fallback && fallback !== "false" ? ` Default: ${fallback}.` : "";
    return `  --${name}${placeholder ? ` ${placeholder}` : ""}\n      ${help}${byDefault}\n`;
  };
  return Object.entries<Flag<unknown>>({ ...table, ...configFlag })
    .filter(([, { hidden }]) => !hidden)
    .map(describe)
    .join("");
}
