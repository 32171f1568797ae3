/** The text of the ConfigMap `yurt-hub-cfg`, as the clients that it adds to each filter. */
import { FILTER_NAMES } from "./names.js";

/** Every client is cached, so YurtHub's list of those that are has nothing to do. */
const IDLE_KEYS = ["cache_agents"];
/** What is left of a User-Agent before its first slash. */
const CLIENT_NAME = /^[a-z0-9._-]{1,63}$/;
/** Each filtered request searches the list. */
const MAX_CLIENTS = 100;
/** Enough of a user's text to find it by, in a message of one line. */
const QUOTED_LENGTH = 80;

/** By the filter's name. */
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
  const unknownKey = [...data.keys()].find((key) => !FILTER_NAMES.includes(key) && !IDLE_KEYS.includes(key));
  return { kind: "good", added, unknownKey: unknownKey && quoted(unknownKey) };
}

function quoted(text: string): string {
  return JSON.stringify(text.slice(0, QUOTED_LENGTH));
}
