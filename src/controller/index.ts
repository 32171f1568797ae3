/** `edgehub controller`: keeps the pods of autonomous nodes from eviction, approves certificates, and forms pools. */
export { controllerFlags } from "./flags.js";
export { runController } from "./run-controller.js";
