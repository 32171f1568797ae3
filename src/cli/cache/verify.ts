import { join } from "node:path";
import { count, InputError, messageOf, safeJson, safeText } from "../../base/index.js";
import { queryPath } from "../../kube/index.js";
import { FailedKeysFile } from "../../storage/index.js";
import { describeKey } from "./rekey.js";
import { type CacheRequest, withSnapshot } from "./request.js";

/** `edgehub status` uses the same code for "needs attention". Exit code 1 means that nothing could be checked. */
export const EXIT_DAMAGED = 3;

export async function verify(request: CacheRequest): Promise<number> {
  if (Object.values(request.selection).some(Boolean))
    throw new InputError("verify checks the whole cache", "leave out the resource, --namespace and --client");
  const report = await withSnapshot(request, async ({ views, records, damage, keys }) => {
    let objects = 0;
    for (const { store, record, items } of views) {
      try {
        objects += (await items()).size;
      } catch (error) {
        damage.push(`${store}: ${queryPath(record.spec.query)} cannot be read: ${messageOf(error)}`);
      }
    }
    for (const { keys: failed, unnamedIn } of new FailedKeysFile(
      join(request.settings["root-dir"], "failed-keys.json"),
    ).read()) {
      damage.push(...failed.map(({ what }) => `${what} is missing or out of date, and is not served after a restart`));
      if (unnamedIn) damage.push("more writes have failed than could be named");
    }
    return {
      sound: damage.length === 0,
      views: views.length,
      objects,
      records: records.length,
      keys: [...keys],
      damage,
    };
  });

  const { sound, views, objects, records, keys, damage } = report;
  const encryption = keys.map(describeKey).join(" and partly ");
  const lines = [
    `${sound ? "sound" : "DAMAGED"}: ${count(objects, "object")} in ${count(views, "view")}, and ${count(records, "other record")}${encryption && `, ${encryption}`}`,
    ...damage.map((text) => `  ${text}`),
    ...(sound ? [] : ["The hub keeps what is intact, and fetches the rest once its link is up. See `edgehub status`."]),
  ];
  process.stdout.write(request.settings.json ? safeJson(report) : `${lines.map(safeText).join("\n")}\n`);
  return sound ? 0 : EXIT_DAMAGED;
}
