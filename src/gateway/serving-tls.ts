import { isDeepStrictEqual } from "node:util";
import { Emitter, InputError, messageOf, type Runtime, readTextFile, sleep } from "../base/index.js";
import { certificatesIn, keyPairIn, type Pem } from "../cloud/index.js";
import type { GatewaySettings } from "./flags.js";

/** The serving certificate, its key, and the CA of the nodes' certificates, as PEM. */
export interface ServingKeys {
  cert: string;
  key: string;
  ca: string;
}

export interface ServingTls {
  current: ServingKeys;
  readonly changed: Emitter;
}

/** The files are small, so they are polled. File events miss the swapped symbolic links of a mounted Secret. */
const RELOAD_MS = 3_000;
const UNREADABLE = "gateway-keys-unreadable";

/** Reads the files, and again while the gateway runs. If one becomes bad, the last good keys stay. */
export async function servingTlsFromFiles(runtime: Runtime, settings: GatewaySettings): Promise<ServingTls> {
  const tls = { current: await readKeys(settings), changed: new Emitter() };
  runtime.start("keys", async (signal) => {
    while (!signal.aborted) {
      await sleep(RELOAD_MS, signal);
      const before = tls.current;
      try {
        tls.current = await readKeys(settings);
        runtime.problems.clear(UNREADABLE);
      } catch (error) {
        const hint = "fix the file; until then the gateway keeps what it last read";
        runtime.problems.report({ code: UNREADABLE, message: messageOf(error), hint });
      }
      if (!isDeepStrictEqual(tls.current, before)) tls.changed.emit();
    }
  });
  return tls;
}

async function readKeys(settings: GatewaySettings): Promise<ServingKeys> {
  const pem = async (flag: "tls-cert-file" | "tls-private-key-file" | "client-ca-file", what: string): Promise<Pem> => {
    if (!settings[flag]) throw new InputError(`--${flag} is missing`, "see edgehub gateway --help");
    return { text: await readTextFile(settings[flag], what, `check --${flag}`), origin: settings[flag] };
  };
  return {
    ...keyPairIn(await pem("tls-cert-file", "the serving certificate"), await pem("tls-private-key-file", "the key")),
    ca: certificatesIn(await pem("client-ca-file", "the nodes' CA")),
  };
}
