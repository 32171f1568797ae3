import { randomInt } from "node:crypto";
import fc from "fast-check";

const long = process.env.EDGEHUB_FAULTS_LONG === "1";
const seed = Number(process.env.EDGEHUB_FAULTS_SEED ?? (long ? randomInt(1e9) : 1));

/** A failure prints its seed, which `EDGEHUB_FAULTS_SEED` repeats. */
export const runs = (count: number) => ({ seed, numRuns: count * (long ? 20 : 1) });

export const oneOf = <T>(...choices: T[]) => fc.constantFrom(...choices);

/** Cuts bytes into chunks, as a network might. */
export const chunkings = fc.array(fc.nat(), { maxLength: 6 }).map((marks) => (bytes: Buffer) => {
  const cuts = [0, ...marks.map((mark) => mark % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
  return cuts.slice(1).map((end, index) => bytes.subarray(cuts[index], end));
});

/** Up to three edits, each of which puts one of `pieces`, or nothing, in place of a few bytes. */
export function damages(pieces: fc.Arbitrary<Buffer>) {
  const edit = fc.tuple(fc.noBias(fc.nat()), oneOf(0, 1, 1, 1, 2, 5, 30), fc.oneof(pieces, oneOf(Buffer.alloc(0))));
  return fc.array(edit, { minLength: 1, maxLength: 3 }).map(
    (edits) => (sound: Buffer) =>
      edits.reduce((bytes, [mark, removed, piece]) => {
        const at = mark % (bytes.length + 1);
        return Buffer.concat([bytes.subarray(0, at), piece, bytes.subarray(at + removed)]);
      }, sound),
  );
}
