/** The node's container runtime, and kubelet's settings, which name it. Import it only from code that loads on demand. */

export { registryOf } from "./image-name.js";
export { KubeletProcess, type KubeletSettings } from "./kubelet-settings.js";
export { type Container, ContainerRuntime, type Image, type Sandbox } from "./runtime.js";
