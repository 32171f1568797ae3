import { lstat, readdir, rm, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { messageOf } from "../../base/errors.js";
import { keyPairIn } from "../../cloud/pem.js";
import { readTextFile } from "../../cloud/text-file.js";
import { linkDurably, writeDurably } from "./durable-file.js";
import { HeldPair, type KeyPair, renewalTime } from "./key-pair.js";

/** A certificate and its key in one file, as kubelet and YurtHub keep them: `NAME-current.pem` links to a dated file. */
export class PairFile {
  readonly held = new HeldPair();
  /** What is wrong with the file, if there is one. The last good pair stays in use. */
  fault: string | undefined;
  /** At once while there is no certificate. */
  renewAt = 0;
  private accepted = "";
  private lastRead: Promise<void> = Promise.resolve();

  constructor(readonly path: string) {}

  /** One at a time, so that a slow read cannot bring back an older pair. */
  read(): Promise<void> {
    this.lastRead = this.lastRead.then(async () => {
      try {
        await this.takeUp();
        this.fault = undefined;
      } catch (error) {
        const exists = await lstat(this.path).catch(() => undefined);
        this.fault = exists && messageOf(error);
      }
    });
    return this.lastRead;
  }

  async install({ cert, key }: KeyPair): Promise<void> {
    const folder = dirname(this.path);
    const prefix = basename(this.path).replace(/current\.pem$/, "");
    const dated = `${prefix}${new Date().toISOString().slice(0, 19).replace(/[T:]/g, "-")}.pem`;
    await writeDurably(join(folder, dated), cert + key);
    await linkDurably(this.path, dated);
    await this.read();
    for (const name of await readdir(folder)) {
      const isOlder = name !== dated && name.startsWith(prefix) && /^[\d-]+\.pem$/.test(name.slice(prefix.length));
      if (isOlder) await rm(join(folder, name), { force: true });
    }
  }

  private async takeUp(): Promise<void> {
    const text = await readTextFile(this.path, "the certificate", "restore it");
    if (text === this.accepted) return;
    const pem = { text, origin: this.path };
    const pair = keyPairIn(pem, pem);
    this.renewAt = renewalTime(pair.cert, (await stat(this.path)).mtimeMs);
    this.accepted = text;
    this.held.replace(pair);
  }
}
