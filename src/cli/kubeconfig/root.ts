import { formatHostPort } from "../../base/index.js";
import { newAuthority } from "../../pki/index.js";
import { AUTHORITY_PATH, ROOT_SERVER_NAME, type RootAccess } from "../../site-api/index.js";
import { askHub } from "../request-hub.js";
import { kubeconfigText } from "./document.js";
import type { KubeconfigSettings } from "./flags.js";

const TIMEOUT_MS = 30_000;
/** After a reboot with no link the clock may say anything, and kubectl checks these dates. */
const ALWAYS = { validFrom: 1_000, expiresAt: Date.UTC(9999, 0) };

export async function rootKubeconfig(settings: KubeconfigSettings): Promise<string> {
  const names = [{ type: "dns" as const, value: ROOT_SERVER_NAME }];
  const offer = await newAuthority({ subject: { CN: "edgehub site API, for root" }, names, ...ALWAYS });
  const { authority, port, node } = await askHub<RootAccess>(
    settings,
    { path: AUTHORITY_PATH, body: offer, timeoutMs: TIMEOUT_MS },
    "authority",
  );
  const servers = [{ name: node, url: `https://${formatHostPort({ host: ROOT_SERVER_NAME, port })}` }];
  return kubeconfigText({
    authority,
    subject: { CN: "root" },
    validMs: settings.valid,
    serverCa: authority.cert,
    servers,
  });
}
