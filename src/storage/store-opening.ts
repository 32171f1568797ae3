/** The two ways to open a store, each of which checks it first. */
import { messageOf } from "../base/index.js";
import type { Evidence } from "./integrity/manifest-file.js";
import { finishSalvage, readFiles, salvage } from "./integrity/salvage.js";
import { type Audit, audit } from "./integrity/write-manifest.js";
import { assertUnused, type Database, openDatabase, recordsOf } from "./leveldb/database.js";
import type { Records } from "./leveldb/reader.js";
import { verifyStore } from "./leveldb/verify.js";

export interface Opened {
  records: Records;
  /** Nothing if it can only be read. */
  db?: Database;
  audit: Audit;
  damage: string[];
}

/** A bad sector fails for good. A loose cable or a controller's reset fails for some seconds, and loses nothing. */
const LASTING_ERROR_MS = 15_000;

/** Tells I/O errors that last, which are damage, from those that may pass. */
export class ReadErrors {
  private since: number | undefined;

  /** Throws while `error` may still pass, so that the store is tried again and nothing is given up. */
  check(error: string | undefined): void {
    this.since = error === undefined ? undefined : (this.since ?? performance.now());
    if (this.since !== undefined && performance.now() - this.since < LASTING_ERROR_MS) throw new Error(error);
  }
}

export async function openToWrite(folder: string, evidence: Evidence, errors: ReadErrors): Promise<Opened> {
  await finishSalvage(folder);
  const verification = await verifyStore(folder);
  errors.check(verification.readError ?? evidence.readError);
  let db: Database | undefined;
  if (verification.damage.length === 0) {
    db = await openDatabase(folder).catch((error) => {
      if (!messageOf(error).includes("Corruption")) throw error;
      verification.damage.push(messageOf(error));
      return undefined;
    });
  }
  if (!db) {
    // The files of a store that is being written can look damaged.
    await assertUnused(folder);
    await salvage(folder, verification, evidence);
    db = await openDatabase(folder);
  }
  try {
    // Opening has emptied the log, and with no receipts only a spotless store is trusted at the next start.
    if (verification.isSpotless && !evidence.isWhole) await db.del("opened");
    const records = recordsOf(db);
    return { db, records, audit: await audit(records, evidence, verification), damage: verification.damage };
  } catch (error) {
    await db.close();
    throw error;
  }
}

/** Nothing if there is no store. */
export async function openToRead(folder: string, evidence: Evidence, errors?: ReadErrors): Promise<Opened | undefined> {
  const verification = await verifyStore(folder);
  errors?.check(verification.readError ?? evidence.readError);
  if (verification.tables.length + verification.logs.length === 0) return undefined;
  const [records, found] = await readFiles(folder, verification, evidence);
  return { records, audit: found, damage: verification.damage };
}
