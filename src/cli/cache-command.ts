/** `edgehub cache` inspects, verifies, purges and re-encrypts the hub's cache on disk. */
import { describeFlags, InputError, nearestName } from "../base/index.js";
import { get } from "./cache/get.js";
import { list } from "./cache/list.js";
import { purge } from "./cache/purge.js";
import { rekey } from "./cache/rekey.js";
import { cacheFlags, readRequest } from "./cache/request.js";
import { EXIT_DAMAGED, verify } from "./cache/verify.js";

const ACTIONS = new Map([
  ["ls", list],
  ["get", get],
  ["verify", verify],
  ["purge", purge],
  ["rekey", rekey],
]);

export function help(): string {
  return `Usage: edgehub cache ls [RESOURCE [NAME]]     The views and other records on disk
       edgehub cache get RESOURCE [NAME]      The newest state of objects
       edgehub cache verify                   Checks every file and record; exit code ${EXIT_DAMAGED} for damage
       edgehub cache purge RESOURCE [NAME]    Removes the views that may hold these objects; or --all
       edgehub cache rekey                    Re-encrypts a stopped hub's cache with the first key, as a start would

Except for rekey, the hub may be running or stopped. RESOURCE is, for example, pods, secrets or serviceaccounts/token.

${describeFlags(cacheFlags)}`;
}

export async function run(args: string[]): Promise<number> {
  const request = await readRequest(args);
  const action = ACTIONS.get(request.action);
  if (action) return action(request);
  const names = [...ACTIONS.keys()];
  const nearest = nearestName(request.action, names);
  throw new InputError(
    request.action ? `edgehub cache cannot ${JSON.stringify(request.action)}` : "edgehub cache needs an action",
    nearest ? `did you mean ${nearest}?` : `give one of ${names.join(", ")}`,
  );
}
