import { count, InputError, safeJson, safeText } from "../../base/index.js";
import { NO_KEY, rekeyCache } from "../../storage/index.js";
import { type CacheRequest, prepareToChange } from "./request.js";

export function describeKey(id: string): string {
  return id === NO_KEY ? "not encrypted" : `encrypted with key ${id}`;
}

export async function rekey({ settings, selection, keyring }: CacheRequest): Promise<number> {
  if (!settings["cache-key-file"]) throw new InputError("rekey needs keys", "give --cache-key-file");
  if (settings["dry-run"] || Object.values(selection).some(Boolean))
    throw new InputError(
      "rekey rewrites the whole cache",
      "leave out the resource, --namespace, --client and --dry-run",
    );
  await prepareToChange(settings["disk-cache-path"]);
  const { records, fault } = await rekeyCache(settings["disk-cache-path"], keyring);
  if (fault) throw new InputError(safeText(fault), "nothing is lost; fix that and try again");
  const text = `wrote ${count(records, "record")} anew; the cache is ${describeKey(keyring.currentId)}\n`;
  process.stdout.write(settings.json ? safeJson({ records, key: keyring.currentId }) : text);
  return 0;
}
