/** `edgehub gateway` carries the hubs' requests to the API server. */
export { gatewayFlags } from "./flags.js";
export { runGateway } from "./run-gateway.js";
