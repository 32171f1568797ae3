import { stringify } from "yaml";
import { age, InputError, messageOf, safeJson, safeLines, safeText, size, table } from "../../base/index.js";
import {
  hideSecret,
  hideToken,
  newestObjects,
  readable,
  readableResponse,
  type Selection,
  type Snapshot,
  type StoredObject,
  selectsRecord,
  selectsView,
  TOKENS,
} from "../../cache/index.js";
import { asObject, type JsonObject, queryPath } from "../../kube/index.js";
import { type CacheRequest, type CacheSettings, warnOfDamage, withSnapshot } from "./request.js";

export function get(request: CacheRequest): Promise<number> {
  if (!request.selection.resource) throw new InputError("get needs a resource", "try `edgehub cache get pods`");
  return withSnapshot(request, async (snapshot, selection) => {
    warnOfDamage(snapshot);
    const describe = selection.resource === TOKENS ? describeTokens : describeObjects;
    process.stdout.write(await describe(snapshot, selection, request.settings));
    return 0;
  });
}

async function describeObjects({ views }: Snapshot, selection: Selection, settings: CacheSettings): Promise<string> {
  const { resource, namespace, name } = selection;
  const chosen = views.filter(({ record }) => selectsView(selection, record));
  const objects = await newestObjects(chosen, selection, ({ record }, error) => {
    process.stderr.write(
      `edgehub: ${safeText(`${queryPath(record.spec.query)} cannot be read: ${messageOf(error)}`)}\n`,
    );
  });
  const show = (object: StoredObject): JsonObject =>
    resource === "secrets" && !settings["show-secrets"] ? hideSecret(readable(object)) : readable(object);
  if (!name) {
    if (settings.json) return asList(objects.map(show));
    const rows = objects.map(({ item, record }) => [
      item.namespace || "-",
      item.name,
      item.version,
      size(item.raw.length),
      age(record.confirmedAt),
    ]);
    return table([["NAMESPACE", "NAME", "VERSION", "SIZE", "CONFIRMED"], ...rows]);
  }
  const [only] = objects;
  const what = safeText(`${resource} ${namespace ? `${namespace}/` : ""}${name}`);
  if (!only) throw new InputError(`the cache holds no ${what}`, `see \`edgehub cache get ${safeText(resource)}\``);
  if (objects.length > 1) {
    const namespaces = objects.map(({ item }) => safeText(item.namespace));
    throw new InputError(`there is more than one ${what}`, `give --namespace, one of ${namespaces.join(", ")}`);
  }
  return settings.json ? safeJson(show(only)) : safeLines(stringify(show(only), { lineWidth: 0, version: "1.1" }));
}

async function describeTokens({ records }: Snapshot, selection: Selection, settings: CacheSettings): Promise<string> {
  const requests: JsonObject[] = [];
  for (const record of records.filter((each) => selectsRecord(selection, each))) {
    const body = await record.read();
    if (body) requests.push(settings["show-secrets"] ? readableResponse(body) : hideToken(readableResponse(body)));
  }
  if (settings.json) return asList(requests);
  const rows = requests.map(({ metadata, spec, status }) => {
    const [{ namespace, name }, { expirationTimestamp, token }] = [asObject(metadata), asObject(status)];
    return [
      namespace ?? "-",
      name ?? "-",
      asObject(asObject(spec).boundObjectRef).name ?? "-",
      expirationTimestamp,
      token,
    ];
  });
  return table([["NAMESPACE", "ACCOUNT", "BOUND TO", "EXPIRES", "TOKEN"], ...rows]);
}

function asList(items: JsonObject[]): string {
  return safeJson({ apiVersion: "v1", kind: "List", items });
}
