/** Reads flags from the command line and the environment, without parsing their values. */
import { parseArgs } from "node:util";
import { InputError } from "../errors.js";
import type { Flag, FlagTable } from "./flags.js";
import { nearestName } from "./nearest-name.js";

export interface GivenFlag {
  text: string;
  /** Where it was set, for messages: `--proxy-port`, `EDGEHUB_PROXY_PORT` or `proxy-port in FILE, line 3,`. */
  origin: string;
}

export type GivenFlags = Map<string, GivenFlag>;

const VARIABLE_PREFIX = "EDGEHUB_";

export function flagNamed(table: FlagTable, name: string): Flag<unknown> | undefined {
  return Object.hasOwn(table, name) ? table[name] : undefined;
}

export function variableOf(name: string): string {
  return VARIABLE_PREFIX + name.toUpperCase().replaceAll("-", "_");
}

export function readArguments(
  command: string,
  table: FlagTable,
  typedArgs: string[],
  maxPositionals: number,
): { flags: GivenFlags; positionals: string[] } {
  const options = Object.fromEntries(
    Object.entries(table).map(([name, { placeholder }]) => [
      name,
      { type: placeholder ? "string" : "boolean" } as const,
    ]),
  );
  // A flag of one letter may have one dash, as in `-v=2`.
  const args = typedArgs.map((arg) => (flagNamed(table, /^-(\w)(=|$)/.exec(arg)?.[1] ?? "") ? `-${arg}` : arg));
  const flags: GivenFlags = new Map();
  const positionals: string[] = [];
  for (const token of parseArgs({ args, options, strict: false, tokens: true }).tokens) {
    if (token.kind === "option-terminator") continue;
    if (token.kind === "positional") {
      if (positionals.push(token.value) <= maxPositionals) continue;
      throw new InputError(`unexpected argument ${JSON.stringify(token.value)}`, `see ${command} --help`);
    }
    const known = token.rawName.startsWith("--") ? flagNamed(table, token.name) : undefined;
    if (!known) {
      const typed = token.rawName.startsWith("--") ? token.rawName : (args[token.index]?.split("=")[0] ?? "");
      const nearest = nearestName(typed.replace(/^-+/, ""), Object.keys(table));
      throw new InputError(`unknown flag ${typed}`, nearest ? `did you mean --${nearest}?` : `see ${command} --help`);
    }
    if (known.placeholder && (token.value === undefined || (!token.inlineValue && token.value.startsWith("--")))) {
      throw new InputError(`--${token.name} has no value`, `write --${token.name} ${known.placeholder}`);
    }
    const earlier = known.repeatable && flags.has(token.name) ? `${flags.get(token.name)?.text},` : "";
    flags.set(token.name, { text: earlier + (token.value ?? "true"), origin: `--${token.name}` });
  }
  return { flags, positionals };
}

/** An empty variable counts as unset. An unknown one may be another command's, so a likely typo is only a warning. */
export function readEnvironment(table: FlagTable, env: NodeJS.ProcessEnv): GivenFlags {
  const flagByVariable = new Map(Object.keys(table).map((name) => [variableOf(name), name]));
  const flags: GivenFlags = new Map();
  for (const [variable, value] of Object.entries(env)) {
    const text = value?.trim();
    if (!text || !/^EDGEHUB_\w+$/.test(variable)) continue;
    const name = flagByVariable.get(variable);
    if (name) flags.set(name, { text, origin: variable });
    const nearest = name ? undefined : nearestName(variable.slice(VARIABLE_PREFIX.length), Object.keys(table));
    if (nearest) process.stderr.write(`edgehub: ${variable} is ignored; did you mean ${variableOf(nearest)}?\n`);
  }
  return flags;
}
