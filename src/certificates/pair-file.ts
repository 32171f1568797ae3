import { lstat, readdir, rm, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { messageOf, readTextFile, replaceFile, replaceLink } from "../base/index.js";
import { keyPairIn } from "../cloud/index.js";
import { type CaBundle, rotationTime } from "./ca-bundle.js";
import { HeldPair, type KeyPair, renewalTime } from "./key-pair.js";

/** A certificate and its key in one file, as kubelet and YurtHub keep them: `NAME-current.pem` links to a dated file. */
export class PairFile {
  readonly held = new HeldPair();
  /** What is wrong with the file, if there is one. The last good pair stays in use. */
  fault: string | undefined;
  private arrivedAt = 0;
  private schedule: (CaBundle & { renewAt: number }) | undefined;
  private accepted = "";
  private lastRead: Promise<void> = Promise.resolve();

  constructor(
    readonly path: string,
    private readonly bundle: () => CaBundle,
  ) {}

  /** At once while there is no certificate, and early when its CA is being replaced. */
  get renewAt(): number {
    const cert = this.held.current()?.cert;
    if (!cert) return 0;
    const bundle = this.bundle();
    if (!this.schedule || this.schedule.ca !== bundle.ca) {
      const renewAt = Math.min(renewalTime(cert, this.arrivedAt), rotationTime(cert, this.arrivedAt, bundle));
      this.schedule = { ...bundle, renewAt };
    }
    return this.schedule.renewAt;
  }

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
    await replaceFile(join(folder, dated), cert + key);
    await replaceLink(this.path, dated);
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
    this.arrivedAt = (await stat(this.path)).mtimeMs;
    this.schedule = undefined;
    this.accepted = text;
    this.held.replace(pair);
  }
}
