/** Authenticates each request, and lets callers read the node's shared views if they have the right. */
import { defineFeature } from "../proxy/index.js";
import { authFlags } from "./flags.js";

export const auth = defineFeature({
  flags: authFlags,
  prepare: async (base) => (await import("./feature.js")).prepare(base),
  create: async (hub, prepared) => (await import("./feature.js")).create(hub, prepared),
});

export { accountOf, accountPrincipal, type ServiceAccount } from "./accounts.js";
export { clientOf } from "./credentials.js";
export type { AuthApi, SiteAuthorizer } from "./feature.js";
export { authFlags } from "./flags.js";
export { type AccountToken, claimsOf } from "./jwt.js";
export { PeerUsers } from "./peer-user.js";
export { plainPortGuard } from "./plain-port.js";
export { type Attributes, covers } from "./self-reviews.js";
