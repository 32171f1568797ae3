import { messageOf, type Problem } from "../../base/index.js";
import type { Findings, Store, Visit, Write } from "../store.js";
import { type Keyring, NO_KEY } from "./keyring.js";
import { assertUnlocks, readLabel, writeLabel } from "./label.js";

/**
 * Encrypts every value, because credentials also appear in pods' variables, ConfigMaps and custom resources. It wraps
 * an unencrypted store too, so that an encrypted value is never mistaken for data.
 */
export class EncryptedStore implements Store {
  private locked: Problem | undefined;
  private labelFault: string | undefined;

  constructor(
    private readonly inner: Store,
    private readonly folder: string,
    private readonly keyring: Keyring,
  ) {}

  get readable(): boolean {
    return this.inner.readable;
  }

  get writable(): boolean {
    return this.inner.writable;
  }

  get fault(): string | undefined {
    return this.locked?.message ?? this.labelFault ?? this.inner.fault;
  }

  get problem(): Problem | undefined {
    return this.locked ?? this.inner.problem;
  }

  write(batch: Write[], mayDelaySync?: boolean): Promise<void> {
    return this.inner.write(this.encrypted(batch), mayDelaySync);
  }

  async get(key: string): Promise<Buffer | undefined> {
    const stored = await this.inner.get(key);
    return stored && this.keyring.decrypt(key, stored);
  }

  scan(prefix: string, visit: Visit): Promise<void> {
    return this.inner.scan(prefix, (key, stored, sequenceNumber) =>
      visit(key, stored && this.keyring.decrypt(key, stored), sequenceNumber),
    );
  }

  defer(batch: Write[]): void {
    this.inner.defer(this.encrypted(batch));
  }

  /** The key was checked at the start, but a disk may be mounted or repaired later. */
  async open(): Promise<Findings | undefined> {
    this.locked = await assertUnlocks(this.keyring, this.folder).then(
      () => undefined,
      (error) => ({ code: "cache-key-wrong", message: messageOf(error), hint: "then restart the hub" }),
    );
    return this.locked ? undefined : this.inner.open();
  }

  /** The label must list a key before anything is written with that key. */
  async acceptWrites(): Promise<void> {
    const { currentId } = this.keyring;
    if (this.locked) return;
    try {
      const named = await readLabel(this.folder);
      if (this.inner.readable && !named.includes(currentId)) await writeLabel(this.folder, [...named, currentId]);
      this.labelFault = undefined;
    } catch (error) {
      this.labelFault = messageOf(error);
      return;
    }
    await this.inner.acceptWrites();
  }

  clear(prefix: string): Promise<void> {
    return this.inner.clear(prefix);
  }

  unlessSlow(work: Promise<void>): Promise<void> {
    return this.inner.unlessSlow(work);
  }

  settled(): Promise<void> {
    return this.inner.settled();
  }

  compact(): Promise<void> {
    return this.inner.compact();
  }

  mayHold(key: string): boolean {
    return this.inner.mayHold(key);
  }

  annotate(key: string, note: () => string): void {
    this.inner.annotate(key, note);
  }

  inspect(depth: "names" | "contents"): Promise<void> {
    return this.inner.inspect(depth);
  }

  close(): Promise<void> {
    return this.inner.close();
  }

  private encrypted(batch: Write[]): Write[] {
    if (this.keyring.currentId === NO_KEY) return batch;
    return batch.map((write) => ({ ...write, value: write.value && this.keyring.encrypt(write.key, write.value) }));
  }
}
