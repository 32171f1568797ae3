import { randomInt } from "node:crypto";
import { expect } from "vitest";
import type { Faults } from "./faults.js";
import { type ModelOptions, runModel } from "./model.js";

export const long = process.env.EDGEHUB_MODEL_LONG === "1";
export const seed = Number(process.env.EDGEHUB_MODEL_SEED ?? (long ? randomInt(1e9) : 1));
export const ROUND_LIMIT_MS = 90_000;

export function roundsFor(faults: Faults): number {
  return Number(process.env.EDGEHUB_MODEL_ROUNDS ?? Object.keys(faults).length * (long ? 5 : 1));
}

export async function expectPromisesKept(options: Pick<ModelOptions, "cp" | "sites" | "faults">): Promise<void> {
  console.log(`EDGEHUB_MODEL_SEED=${seed}`);
  const rounds = roundsFor(options.faults);
  const { violations, story, sightings } = await runModel({ ...options, seed, rounds });
  console.log(`${story.length} faults, ${sightings} answers and events checked`);
  expect(violations, `seed ${seed}, after:\n${story.join("\n")}\n`).toEqual([]);
  expect(sightings).toBeGreaterThan(rounds * 20);
}
