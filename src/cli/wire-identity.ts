import { identifyOnPlainPort } from "../identity/plain-port.js";
import type { Identify } from "../proxy/pipeline.js";
import type { coreFlags } from "./core-flags.js";
import type { Settings } from "./flags.js";
import type { Hub } from "./hub.js";
import type { Sharing } from "./wire-proxy.js";

export const identityFlags = {};

export function wireIdentity(
  _hub: Hub,
  _settings: Settings<typeof coreFlags & typeof identityFlags>,
): { plain: Identify; secure: Identify; sharing: Sharing } {
  return {
    plain: identifyOnPlainPort,
    secure: identifyOnPlainPort,
    sharing: { share: () => undefined, sharedOwner: () => undefined },
  };
}
