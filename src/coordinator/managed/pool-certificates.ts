import { Emitter } from "../../base/index.js";
import { GenerationCertificate, type GenerationCertificateOptions } from "./generation-certificate.js";
import type { PoolFolder } from "./pool-folder.js";

interface Held {
  certificate: GenerationCertificate;
  stop: AbortController;
  running?: Promise<void>;
}

/** This hub's certificates, one for each generation that its assignment names. */
export class PoolCertificates {
  readonly changed = new Emitter();
  private readonly held = new Map<string, Held>();

  constructor(
    private readonly folder: PoolFolder,
    private readonly options: Omit<GenerationCertificateOptions, "generation" | "folder">,
  ) {}

  get all(): GenerationCertificate[] {
    return [...this.held.values()].map(({ certificate }) => certificate);
  }

  /** The generations whose certificate is on disk. */
  get certified(): string[] {
    return [...this.held.keys()].filter((generation) => this.of(generation)?.credentials).sort();
  }

  of(generation: string | undefined): GenerationCertificate | undefined {
    return this.held.get(generation ?? "")?.certificate;
  }

  /** Reads the certificates of these generations from disk. */
  async open(generations: string[]): Promise<void> {
    for (const generation of generations) {
      if (this.held.has(generation)) continue;
      const folder = this.folder.folderOf(generation);
      const certificate = new GenerationCertificate({ ...this.options, generation, folder });
      await certificate.refresh();
      certificate.changed.add(() => this.changed.emit());
      this.held.set(generation, { certificate, stop: new AbortController() });
    }
  }

  /** Begins to request and renew each open certificate. */
  renewAll(): void {
    for (const held of this.held.values()) held.running ??= held.certificate.run(held.stop.signal);
  }

  /** Resolves once nothing writes to the folder of any other generation. */
  async closeAllBut(generations: string[]): Promise<void> {
    for (const [generation, { stop, running }] of [...this.held]) {
      if (generations.includes(generation)) continue;
      this.held.delete(generation);
      stop.abort();
      await running;
    }
  }
}
