import { poolFlags } from "../coordinator/index.js";
import { overlayFlags } from "../overlay/index.js";

/** The flags of other features that this one reads. */
export const deadPeerFlags = { "relay-address": poolFlags["relay-address"], ...overlayFlags };
