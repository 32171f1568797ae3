import { isDeepStrictEqual } from "node:util";
import { Emitter, InputError, messageOf, readTextFile, sleepUntil } from "../base/index.js";
import { expiryOf, type KeyPair, type KeyPairHolder } from "../certificates/index.js";
import { certificatesIn, keyPairIn, type Pem } from "../cloud/index.js";
import { requestedCertificate } from "./certificate.js";
import type { GatewayContext } from "./context.js";
import type { GatewaySettings } from "./flags.js";

/** The serving certificate, its key, and the CA of the nodes' certificates, as PEM. A requested one comes later. */
export interface ServingKeys extends Partial<KeyPair> {
  ca: string;
}

export interface ServingTls {
  current: ServingKeys;
  readonly changed: Emitter;
}

/** The files are small, so they are polled. File events miss the swapped symbolic links of a mounted Secret. */
const RELOAD_MS = 3_000;
const UNREADABLE = "gateway-keys-unreadable";

/** Reads the keys, and again while the gateway runs. If a file becomes bad, the last good keys stay. */
export async function servingTls(gateway: Omit<GatewayContext, "tls" | "routes">): Promise<ServingTls> {
  const { runtime, settings, metrics, cloud, access } = gateway;
  const folder = settings["cert-dir"];
  if (folder && (settings["tls-cert-file"] || settings["tls-private-key-file"]))
    throw new InputError("--cert-dir and --tls-cert-file both give the certificate", "leave one of them out");
  const requested = folder ? await requestedCertificate(runtime, folder, cloud, access) : undefined;
  const tls = { current: await readKeys(settings, requested), changed: new Emitter() };
  runtime.start("keys", async (signal) => {
    while (!signal.aborted) {
      await sleepUntil(RELOAD_MS, requested ? [requested.changed] : [], signal);
      const before = tls.current;
      try {
        tls.current = await readKeys(settings, requested);
        runtime.problems.clear(UNREADABLE);
      } catch (error) {
        const hint = "fix the file; until then the gateway keeps what it last read";
        runtime.problems.report({ code: UNREADABLE, message: messageOf(error), hint });
      }
      if (!isDeepStrictEqual(tls.current, before)) tls.changed.emit();
    }
  });
  metrics.gauge(
    "edgehub_certificate_expiry_timestamp_seconds",
    "When the certificate in use expires.",
    () => (tls.current.cert ? [[{ kind: "serving" }, Date.parse(expiryOf(tls.current.cert)) / 1000]] : []),
    ["kind"],
  );
  return tls;
}

async function readKeys(settings: GatewaySettings, requested: KeyPairHolder | undefined): Promise<ServingKeys> {
  const pem = async (flag: "tls-cert-file" | "tls-private-key-file" | "client-ca-file", what: string): Promise<Pem> => {
    if (!settings[flag]) throw new InputError(`--${flag} is missing`, "see edgehub gateway --help");
    return { text: await readTextFile(settings[flag], what, `check --${flag}`), origin: settings[flag] };
  };
  const pair = requested
    ? requested.current()
    : keyPairIn(await pem("tls-cert-file", "the serving certificate"), await pem("tls-private-key-file", "the key"));
  return { ...pair, ca: certificatesIn(await pem("client-ca-file", "the nodes' CA")) };
}
