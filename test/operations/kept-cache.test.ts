import { expect, test } from "vitest";
import { VERSION } from "../../src/cli/version.js";
import { keptCaches, openOffline } from "./kept-cache.js";

const kept = keptCaches();
const cases = kept.flatMap((cache) =>
  Object.entries(cache.forms).map(([form, written]) => ({ ...cache, form, written })),
);

test.for(cases)("the $form cache of $name opens whole, and answers as it did", async (cache) => {
  expect(await openOffline(cache.nodeName, cache.written, cache.questions)).toMatchObject(cache.opened);
});

test("this release has left a cache for later ones; if not, run scripts/keep-cache.ts", () => {
  expect(kept.map(({ name }) => name)).toContain(`${VERSION}.json.gz`);
});
