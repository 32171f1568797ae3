/** `edgehub controller`: keeps the pods of autonomous nodes from eviction, and approves certificates. */
export { controllerFlags } from "./flags.js";
export { runController } from "./run-controller.js";
