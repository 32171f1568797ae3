import { flag } from "../base/index.js";

const registry = {
  expects: "registries as image names spell them, such as registry.shop.example:5000 or docker.io",
  parse: (text: string): string | undefined => (/^[\w.:[\]-]+$/.test(text) ? text : undefined),
};

export const autonomyFlags = {
  "site-registries": flag.list(
    "REGISTRY",
    "Registries that answer without the cloud, or have a mirror that does. The readiness check allows pulls from them.",
    registry,
  ),
};
