import type { IncomingMessage } from "node:http";
import { type Asker, nodeAsker } from "../cache/asker.js";
import { hashKey } from "../cache/view-record.js";
import { clientName } from "./client-name.js";

/** A request with no credentials speaks as the node. One that brings its own has a cache of its own. */
export function identifyOnPlainPort({ headers, headersDistinct }: IncomingMessage): Asker {
  const client = clientName(headers["user-agent"]);
  const names = Object.keys(headers).filter((name) => name === "authorization" || name.startsWith("impersonate-"));
  if (names.length === 0) return nodeAsker(client);
  const credentials = Object.fromEntries(names.sort().map((name) => [name, headersDistinct[name] ?? []]));
  const speaker = headers.authorization === undefined ? "node" : "caller";
  return { identity: hashKey(credentials), speaker, credentials, client };
}
