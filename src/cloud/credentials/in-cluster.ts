import { isIPv6 } from "node:net";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { Emitter, InputError, messageOf, type Runtime, readTextFile, sleep } from "../../base/index.js";
import type { Access } from "../connect.js";
import type { Credentials } from "../contract.js";
import { certificatesIn } from "./pem.js";

/** Kubelet replaces a token minutes before it expires. */
const REREAD_MS = 3_000;
const UNREADABLE = "credentials-unreadable";

/** The API server and the service account that Kubernetes gives every pod. `dir` is where that is mounted. */
export async function accessInCluster(runtime: Runtime, dir: string): Promise<Access> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  const server = `https://${host && isIPv6(host) ? `[${host}]` : host}:${port}`;
  if (!host || !URL.canParse(server))
    throw new InputError("--kubeconfig is missing, and this is not a pod", "name a kubeconfig file");
  let current = await readServiceAccount(dir);
  const changed = new Emitter();
  runtime.start("credentials", async (signal) => {
    while (!signal.aborted) {
      const before = current;
      try {
        current = await readServiceAccount(dir);
        runtime.problems.clear(UNREADABLE);
      } catch (error) {
        const hint = "fix the mount; until then the last good credentials are kept";
        runtime.problems.report({ code: UNREADABLE, message: messageOf(error), hint });
      }
      if (!isDeepStrictEqual(current, before)) changed.emit();
      await sleep(REREAD_MS, signal);
    }
  });
  return { servers: [new URL(server)], credentials: { current: () => current, changed } };
}

async function readServiceAccount(dir: string): Promise<Credentials> {
  const hint = "mount the pod's service account, or give --kubeconfig";
  const [caFile, tokenFile] = [join(dir, "ca.crt"), join(dir, "token")];
  const token = (await readTextFile(tokenFile, "the token", hint)).trim();
  if (!/^[\x21-\x7e]+$/.test(token)) throw new InputError(`${tokenFile} holds no token`, hint);
  return { token, ca: certificatesIn({ text: await readTextFile(caFile, "the CA", hint), origin: caFile }) };
}
