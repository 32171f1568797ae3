import fc from "fast-check";
import { expect, test } from "vitest";
import { Bag } from "../../src/base/bag.js";

test("a bag holds what a Set would, however often and in whatever order things are taken out", () => {
  const steps = fc.array(fc.option(fc.nat()), { maxLength: 60 });
  const property = fc.property(steps, (picks) => {
    const [bag, model, exits] = [new Bag<number>(), new Set<number>(), [] as (() => void)[]];
    for (const pick of picks) {
      if (pick === null || pick % 2 === 0 || exits.length === 0) {
        model.add(exits.length);
        exits.push(bag.add(exits.length));
      } else {
        model.delete(pick % exits.length);
        exits[pick % exits.length]();
      }
      expect([bag.size, new Set(bag)]).toEqual([model.size, model]);
    }
  });
  fc.assert(property, { seed: 1 });
});
