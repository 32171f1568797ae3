import { randomInt } from "node:crypto";
import { expect } from "vitest";
import type { Faults } from "./faults.js";
import { type ModelOptions, runModel } from "./model.js";

export const long = process.env.EDGEHUB_MODEL_LONG === "1";
export const seed = Number(process.env.EDGEHUB_MODEL_SEED ?? (long ? randomInt(1e9) : 1));
/** Another build's main file, to run in place of this one's. */
export const command = process.env.EDGEHUB_MODEL_COMMAND;
export const ROUND_LIMIT_MS = 90_000;

/** Those whose names match `EDGEHUB_MODEL_FAULTS`, or all. */
export function chosen(faults: Faults): Faults {
  const pattern = new RegExp(process.env.EDGEHUB_MODEL_FAULTS ?? "");
  return Object.fromEntries(Object.entries(faults).filter(([name]) => pattern.test(name)));
}

export function roundsFor(faults: Faults): number {
  return Number(process.env.EDGEHUB_MODEL_ROUNDS ?? Object.keys(faults).length * (long ? 5 : 1));
}

export async function expectPromisesKept(
  options: Omit<ModelOptions, "seed" | "rounds"> & { rounds?: number },
): Promise<void> {
  console.log(`EDGEHUB_MODEL_SEED=${seed}`);
  const { rounds = roundsFor(options.faults) } = options;
  const { violations, story, sightings, shareOfByteLimit } = await runModel({ ...options, seed, rounds });
  console.log(`${story.length} faults, ${sightings} answers and events checked`);
  console.log(`Catching up took at most ${Math.round(shareOfByteLimit * 100)}% of the link bytes that it may`);
  for (const { hub } of options.sites.filter(({ gateway }) => gateway)) {
    const { plainBytes, codedBytes, wrongBases } = (await hub.status()).gateway;
    console.log(
      `Since the hub's last start: ${plainBytes} bytes came as ${codedBytes}, with ${wrongBases} wrong bases`,
    );
  }
  expect(violations, `seed ${seed}, after:\n${story.join("\n")}\n`).toEqual([]);
  expect(sightings).toBeGreaterThan(rounds * 20);
}
