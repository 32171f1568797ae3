// Hides the boot ID from the hub that writes a kept cache. With one, the cache would answer in one way until the
// machine reboots, and in another way ever after.
const fs = require("node:fs");

const hide = (path) => (path === "/proc/sys/kernel/random/boot_id" ? `${path}.hidden` : path);
const [{ readFileSync }, { readFile }] = [fs, fs.promises];
fs.readFileSync = (path, ...rest) => readFileSync(hide(path), ...rest);
fs.promises.readFile = (path, ...rest) => readFile(hide(path), ...rest);
