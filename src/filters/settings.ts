/** Parses the ConfigMap `yurt-hub-cfg`, which adds clients to filters. */
import { FILTER_NAMES } from "./names.js";

/** YurtHub uses this key to list the clients that it caches. This hub caches all of them. */
const IGNORED_KEYS = ["cache_agents"];
/** A client's name is its User-Agent up to the first slash. */
const CLIENT_NAME = /^[a-z0-9._-]{1,63}$/;
/** The list is bounded because each filtered request searches it. */
const MAX_CLIENTS = 100;
/** Long enough for the user to find the text, and short enough for a one-line message. */
const MAX_QUOTED_LENGTH = 80;

/** The added clients, by the filter's name. */
export type AddedClients = Record<string, string[]>;

export type ParsedSettings =
  { kind: "good"; added: AddedClients; unknownKey: string | undefined } | { kind: "bad"; reason: string };

export function parseSettings(data: ReadonlyMap<string, string>): ParsedSettings {
  const added: AddedClients = {};
  for (const name of FILTER_NAMES) {
    const entries = (data.get(name) ?? "").split(/[,\n]/).map((entry) => entry.trim().toLowerCase());
    const clients = entries.filter((entry) => entry !== "");
    const bad = clients.find((client) => !CLIENT_NAME.test(client));
    if (bad) return { kind: "bad", reason: `${name} has ${quoted(bad)}, which is not a program's name` };
    if (clients.length > MAX_CLIENTS) return { kind: "bad", reason: `${name} has more than ${MAX_CLIENTS} names` };
    if (clients.length > 0) added[name] = clients;
  }
  const unknownKey = [...data.keys()].find((key) => !FILTER_NAMES.includes(key) && !IGNORED_KEYS.includes(key));
  return { kind: "good", added, unknownKey: unknownKey && quoted(unknownKey) };
}

function quoted(text: string): string {
  return JSON.stringify(text.slice(0, MAX_QUOTED_LENGTH));
}
