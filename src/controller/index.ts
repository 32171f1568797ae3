export { controllerFlags } from "./flags.js";
export { runController } from "./run-controller.js";
