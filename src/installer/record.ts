/** What the node held before the install. It is written before anything else, so that any half of an install can be undone. */
import { InputError } from "../base/index.js";
import { type Entry, fileEntry, type NodeFiles } from "./node-files.js";
import { PATHS } from "./paths.js";

const FORMAT = 1;

export interface Footprint {
  /** What each path held before it was written. */
  before: Record<string, Entry>;
  /** Folders that were missing. They go again if they are empty. */
  folders: string[];
  /** Folders that were missing, and that the hub fills. They go with all that is in them. */
  data: string[];
  hubWasRunning: boolean;
}

export interface InstallRecord extends Footprint {
  /** What last passed the checks. */
  proven?: { build: string; config: string } | undefined;
  /** The services run what the files say. */
  settled: boolean;
}

export function footprintOf(files: NodeFiles, paths: string[], data: string[], hubWasRunning: boolean): Footprint {
  return {
    before: Object.fromEntries(paths.map((path) => [path, files.entry(path)])),
    folders: [...new Set([PATHS.record, ...paths, ...data].flatMap((path) => files.missingFolders(path)))],
    data: data.filter((path) => !files.exists(path)),
    hubWasRunning,
  };
}

/** The first install's view of a path is the one that counts. */
export function extended(earlier: InstallRecord | undefined, run: Footprint): InstallRecord {
  return {
    before: { ...run.before, ...earlier?.before },
    folders: [...new Set([...(earlier?.folders ?? []), ...run.folders])],
    data: [...new Set([...(earlier?.data ?? []), ...run.data])],
    hubWasRunning: (earlier ?? run).hubWasRunning,
    proven: earlier?.proven,
    settled: false,
  };
}

export function writeRecord(files: NodeFiles, record: InstallRecord | undefined): void {
  const text = `${JSON.stringify({ format: FORMAT, ...record }, undefined, 2)}\n`;
  files.put(PATHS.record, record ? fileEntry(text, 0o600) : { kind: "absent" });
}

export function readRecord(files: NodeFiles): InstallRecord | undefined {
  const text = files.text(PATHS.record);
  if (text === undefined) return undefined;
  let record: (InstallRecord & { format: number }) | undefined;
  try {
    record = JSON.parse(text);
  } catch {
    // Named below.
  }
  if (record && record.format > FORMAT)
    throw new InputError(`a newer release wrote ${PATHS.record}`, "run that release's edgehub; nothing was changed");
  if (record?.format === FORMAT && record.before && Array.isArray(record.folders) && Array.isArray(record.data))
    return record;
  throw new InputError(
    `${PATHS.record} is damaged`,
    "restore it, or delete it and undo the install as docs/install.md says",
  );
}
