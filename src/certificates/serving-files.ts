import { messageOf, type Problems, readTextFile, sleep } from "../base/index.js";
import { keyPairIn } from "../cloud/index.js";
import { HeldPair } from "./key-pair.js";

/** Polling sees swapped symbolic links and remounted folders, which file events miss. The files are tiny. */
const REREAD_MS = 3_000;
const UNREADABLE = "serving-certificate-unreadable";

/** A serving certificate that someone else keeps on disk. A bad file is reported, and the last good pair stays. */
export class ServingFiles {
  readonly held = new HeldPair();
  private accepted = "";

  constructor(
    private readonly certFile: string,
    private readonly keyFile: string,
  ) {}

  /** Resolves to what is wrong with the files, if anything. */
  async read(): Promise<string | undefined> {
    try {
      const cert = await readTextFile(this.certFile, "the serving certificate", "check --tls-cert-file");
      const key = await readTextFile(this.keyFile, "the serving key", "check --tls-private-key-file");
      if (cert + key === this.accepted) return undefined;
      this.held.replace(keyPairIn({ text: cert, origin: this.certFile }, { text: key, origin: this.keyFile }));
      this.accepted = cert + key;
      return undefined;
    } catch (error) {
      return messageOf(error);
    }
  }

  async run(problems: Problems, signal: AbortSignal): Promise<void> {
    const hint = "mend --tls-cert-file and --tls-private-key-file; the hub takes them up without a restart";
    while (!signal.aborted) {
      const message = await this.read();
      if (message) problems.report({ code: UNREADABLE, message, hint });
      else problems.clear(UNREADABLE);
      await sleep(REREAD_MS, signal);
    }
  }
}
