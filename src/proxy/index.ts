
export { type Attempt, type Exchange, type Share, isForObjects, readOf } from "./context.js";
export { coreFlags } from "./core-flags.js";
export { Exclusions } from "./exclusions.js";
export { type CoreLayers, type Feature, type FeatureDefinition, type Hub, type HubBase, type Identify, defineFeature } from "./feature.js";
export { asResponse, ask, isRefusedAgain, plainBytes, unlessWireError } from "./forward.js";
export { type Middleware, cloudStatusOf, onWrite } from "./middleware.js";
export { createProxy } from "./proxy.js";
export { type Reading, fromPool, heldIn, recalledFrom } from "./reads/read-context.js";
export { type Answer, FROM_CLOUD, type Origin, type Wire, statusAnswer, statusOf, wholeAnswer } from "./response.js";
export { openEarly } from "./server/early-port.js";
export { type Address, type Listener, listen, listenError } from "./server/listener.js";
export { type Reply, type Route, RouteError, type Routes, jsonReply, serveManagement } from "./server/management.js";
export { CloudFault, withFallback } from "./stale-if-error.js";
export type { Lens, LensChooser } from "./transformer.js";
export { type Write, encodingOfBody, isRequestTo } from "./writes/write.js";
