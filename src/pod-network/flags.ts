import { type Flag, flag } from "../base/index.js";

const interfaceName: Flag<string> = {
  ...flag.text("NAME", "The name of that interface.", "hub-dummy0"),
  expects: "at most 15 letters, digits, dots, dashes or underscores",
  parse: (text) => (/^\w[\w.-]{0,14}$/.test(text) ? text : undefined),
};

export const podNetworkFlags = {
  "enable-dummy-if": flag.switch("Make an interface with a link-local address, at which pods reach the hub.", true),
  "dummy-if-name": interfaceName,
};
