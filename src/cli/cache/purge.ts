import { codeOf, count, InputError, messageOf, safeJson, safeText } from "../../base/index.js";
import { isInUse, purgeStopped, removeStores, toPurge } from "../../cache/index.js";
import { asObject } from "../../kube/index.js";
import { folderIdOf, PURGE_PATH, type PurgeRequest } from "../../operations/index.js";
import { cacheLayout, removeCopies, WrongKey } from "../../storage/index.js";
import { requestHub } from "../request-hub.js";
import { describeListing, listingOf } from "./list.js";
import { type CacheRequest, type CacheSettings, prepareToChange, withSnapshot } from "./request.js";

/** The hub rewrites its stores' files before it responds, and flash storage can be slow. */
const PURGE_TIMEOUT_MS = 10 * 60_000;

export async function purge(request: CacheRequest): Promise<number> {
  const { settings, selection } = request;
  const cachePath = settings["disk-cache-path"];
  if (settings.all === Object.values(selection).some(Boolean))
    throw new InputError(
      "purge needs to know what to remove",
      "give either --all, or a resource, --namespace or --client",
    );
  await prepareToChange(cachePath);
  const mayRemoveUnread = settings.all && settings.force && !settings["dry-run"];
  const plan = await withSnapshot(request, async (snapshot, chosen) => ({
    ...toPurge(snapshot, chosen),
    isDamaged: snapshot.damage.length > 0,
  })).catch(async (error) => {
    if (!(error instanceof WrongKey && mayRemoveUnread) || (await isInUse(cachePath))) throw error;
    return undefined;
  });
  if (!plan || (plan.isDamaged && mayRemoveUnread && !(await isInUse(cachePath)))) {
    await removeStores(cachePath);
    const text = "removed the whole cache, which could not be read, with any Events that were waiting\n";
    process.stdout.write(settings.json ? safeJson({ removed: true, wholeCache: true }) : text);
    return 0;
  }

  const { views, records } = plan;
  const listing = listingOf(views, records);
  const amount = `${count(views.length, "view")} and ${count(records.length, "other record")}`;
  if (settings["dry-run"]) {
    process.stdout.write(
      settings.json ? safeJson({ removed: false, ...listing }) : `${describeListing(listing)}would remove ${amount}\n`,
    );
    return 0;
  }
  if (!settings.force && [...views, ...records].some(({ store }) => store === "essential")) {
    throw new InputError(
      "this would remove what an offline reboot may need, until the cloud can be asked for it again",
      "see what with --dry-run, and add --force; nothing was removed",
    );
  }
  await remove(
    request,
    [...views, ...records].map(({ key }) => key),
  );
  process.stdout.write(settings.json ? safeJson({ removed: true, ...listing }) : `removed ${amount}\n`);
  return 0;
}

async function remove({ settings, keyring }: CacheRequest, keys: string[]): Promise<void> {
  const cachePath = settings["disk-cache-path"];
  try {
    if (await isInUse(cachePath)) await removeThroughHub(settings, { folder: await folderIdOf(cachePath), keys });
    else await purgeStopped(cachePath, keyring, new Set(keys));
    for (const { folder } of cacheLayout(cachePath).stores) await removeCopies(folder);
  } catch (error) {
    if (error instanceof InputError) throw error;
    throw new InputError(
      `cannot purge the cache: ${safeText(messageOf(error))}`,
      "start the hub, which repairs it or names the fault in `edgehub status`, and try again",
    );
  }
}

async function removeThroughHub(settings: CacheSettings, purgeRequest: PurgeRequest): Promise<void> {
  const hub = { host: settings["bind-address"], port: settings["serve-port"] };
  const target = { method: "POST", path: PURGE_PATH, body: JSON.stringify(purgeRequest), timeoutMs: PURGE_TIMEOUT_MS };
  const json = await requestHub(hub, target).catch((error) => {
    throw new InputError(
      `a hub is using the cache, and none answers on port ${hub.port} (${codeOf(error)})`,
      "give its --serve-port, or stop it",
    );
  });
  const {
    purged,
    cause = `what answers on port ${hub.port} is not a hub's management port`,
    cure = "give the hub's --serve-port",
  } = asObject(json);
  if (purged !== true) throw new InputError(safeText(cause), safeText(cure));
}
