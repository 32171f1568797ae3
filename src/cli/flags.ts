/** Flags as data, so that parsing, the help text and the reference all come from one table. */
import { parseArgs } from "node:util";
import { InputError } from "../base/errors.js";
import { parseDuration } from "../kube/duration.js";

export interface Flag<Value> {
  help: string;
  /** What stands for the value in the help text. A switch has none. */
  placeholder?: string;
  /** As a user would type it. */
  fallback: string;
  /** What would be accepted, for the error. */
  expects: string;
  /** Nothing if the text is not such a value. */
  parse(text: string): Value | undefined;
  /** Giving it again adds to it. */
  repeatable?: boolean;
}

export type FlagTable = Record<string, Flag<unknown>>;
export type Settings<Table extends FlagTable> = {
  [Name in keyof Table]: Table[Name] extends Flag<infer Value> ? Value : never;
};

const SIZE_UNITS: Record<string, number> = { "": 1, k: 1e3, M: 1e6, G: 1e9, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30 };
/** Go's spellings, as in `--enable-dummy-if=false`. */
const TRUTHS = new Map([
  ...["true", "t", "1"].map((word) => [word, true] as const),
  ...["false", "f", "0"].map((word) => [word, false] as const),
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
    parse: (text) => TRUTHS.get(text.toLowerCase()),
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

export function parseFlags<Table extends FlagTable>(command: string, table: Table, args: string[]): Settings<Table> {
  const options = Object.fromEntries(
    Object.entries(table).map(([name, { placeholder }]) => [
      name,
      { type: placeholder ? "string" : "boolean" } as const,
    ]),
  );
  const given = new Map<string, string>();
  for (const token of parseArgs({ args, options, strict: false, tokens: true }).tokens) {
    if (token.kind === "option-terminator") continue;
    if (token.kind === "positional") {
      throw new InputError(`unexpected argument ${JSON.stringify(token.value)}`, `see ${command} --help`);
    }
    const known = Object.hasOwn(table, token.name) ? table[token.name] : undefined;
    if (!known) {
      const typed = token.rawName.startsWith("--") ? token.rawName : (args[token.index]?.split("=")[0] ?? "");
      const nearest = nearestName(typed.replace(/^-+/, ""), Object.keys(table));
      throw new InputError(`unknown flag ${typed}`, nearest ? `did you mean --${nearest}?` : `see ${command} --help`);
    }
    if (known.placeholder && (token.value === undefined || (!token.inlineValue && token.value.startsWith("--")))) {
      throw new InputError(`--${token.name} has no value`, `write --${token.name} ${known.placeholder}`);
    }
    const earlier = known.repeatable && given.has(token.name) ? `${given.get(token.name)},` : "";
    given.set(token.name, earlier + (token.value ?? "true"));
  }
  const settings = Object.entries(table).map(([name, { fallback, parse, expects }]) => {
    const text = given.get(name) ?? fallback;
    const value = parse(text);
    if (value === undefined) throw new InputError(`--${name} cannot be ${JSON.stringify(text)}`, `give ${expects}`);
    return [name, value];
  });
  return Object.fromEntries(settings);
}

/** The name that `typed` is most likely a slip for. */
export function nearestName(typed: string, names: string[]): string | undefined {
  const ranked = names
    .map((name) => ({ name, distance: editDistance(typed, name) }))
    .sort((a, b) => a.distance - b.distance);
  return ranked.find(({ distance }) => distance <= Math.max(2, typed.length / 4))?.name;
}

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min((row[j] ?? 0) + Number(a[i] !== b[j]), (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    row = next;
  }
  return row[b.length] ?? 0;
}

export function describeFlags(table: FlagTable): string {
  const describe = ([name, { help, placeholder, fallback }]: [string, Flag<unknown>]): string => {
    const byDefault = fallback && fallback !== "false" ? ` Default: ${fallback}.` : "";
    return `  --${name}${placeholder ? ` ${placeholder}` : ""}\n      ${help}${byDefault}\n`;
  };
  return Object.entries(table).map(describe).join("");
}
