import { randomInt } from "node:crypto";
import { Random } from "../model/random.js";

export const long = process.env.EDGEHUB_FAULTS_LONG === "1";
export const seed = Number(process.env.EDGEHUB_FAULTS_SEED ?? (long ? randomInt(1e9) : 1));

export function seeded(offset = 0): Random {
  if (offset === 0) console.log(`EDGEHUB_FAULTS_SEED=${seed}`);
  return new Random(seed + offset);
}

export const problemsOf = async (hub): Promise<string[]> => (await hub.status()).problems.map(({ code }) => code);
