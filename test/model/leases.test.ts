import { beforeAll, expect, test } from "vitest";
import { usePoolCloud } from "../coordinator/support.js";
import { startManagedPool } from "./leases/managed-pool.js";
import { grantLeases, type LeaseFaults, LeaseModel } from "./leases/model.js";
import { startOwnPool } from "./leases/own-pool.js";
import { startSingleNode } from "./leases/single-node.js";
import { mutant } from "./mutant.js";
import { command, long, seed } from "./settings.js";

const cloud = usePoolCloud();
let token: string;
beforeAll(async () => {
  token = await grantLeases(cloud.cp);
});

const LIMIT_MS = long ? 3_600_000 : 300_000;
const SHORT_RUN = /hub restarts|is split|hub is frozen|^etcd is/;

async function expectOneLeader(start: (model: LeaseModel, command?: string) => Promise<LeaseFaults>): Promise<void> {
  console.log(`EDGEHUB_MODEL_SEED=${seed}`);
  const model = new LeaseModel(cloud.cp, token, seed);
  const faults = await start(model, command);
  const chosen = new RegExp(process.env.EDGEHUB_MODEL_FAULTS ?? (long ? "" : SHORT_RUN));
  const names = Object.keys(faults).filter((name) => chosen.test(name));
  const rounds = names.length === 0 ? 0 : Number(process.env.EDGEHUB_MODEL_ROUNDS ?? names.length * (long ? 2 : 1));
  const deck = model.random.deal(names);
  // The short run keeps its order: the first fault needs the slow leader, which the others would make it wait for.
  const order = Array.from({ length: rounds }, (_, round) => (long ? deck.next().value : names[round % names.length]));
  const violations = await model.run(faults, order);
  const { operations, beliefs, steps } = model.history;
  const writes = operations.filter(({ isAtSite, method, saw }) => isAtSite && saw && method !== "GET").length;
  console.log(`${operations.length} requests, ${writes} writes, ${beliefs.length} terms`);
  for (const [kind, { count, message = "" }] of [...model.history.answers].sort())
    console.log(`${count} × ${kind} ${violations.length > 0 ? message : ""}`);
  expect(violations.slice(0, 10), `seed ${seed}`).toEqual([]);
  expect(Math.min(writes, steps.length)).toBeGreaterThan(rounds);
}

test(
  "F36: in a pool, Lease histories are linearizable and no two clients believe that they lead, through splits, kills, frozen hubs, and an emptied or restored etcd",
  () => expectOneLeader(startOwnPool),
  LIMIT_MS,
);

/** A broken wait shows only if the old leader still believes in its Lease when the new home is ready. */
const PATIENT = { leaseSeconds: 14, renewDeadlineMs: 11_000, retryMs: 1_000, requestMs: 2_000 };
const STEADY = ["backend.ts", "if (steadyMs >= waitMs) return;", "if (true) return;"] as const;

const BREAKAGES = [
  {
    what: "writes without comparing",
    edit: ["etcd-store.ts", "{ key: recordKey, revision: record?.revision ?? 0 },", ""],
    fault: "the leader releases its Lease or is killed, three times",
    objection: "not linearizable",
  },
  { what: "does not wait for an emptied etcd", edit: STEADY, fault: "etcd is emptied" },
  {
    what: "lets any holder of a restored etcd renew",
    edit: ["etcd-store.ts", "const isContinuous = this.isHeldHere(record) &&", "const isContinuous ="],
    fault: "etcd is restored to before the last change of holder",
  },
  {
    what: "forgets a release that a restore has undone",
    edit: ["durations.ts", "(this.find(key) ?? this.add(key)).releasedAt = now();", ""],
    fault: "etcd is restored to before the last change of holder",
    rounds: 4,
  },
  {
    what: "confirms a write however late",
    edit: ["etcd-store.ts", "performance.now() - sentAt > latestAnswerMs(next)", "false"],
    fault: "etcd's answers reach a hub too late to lead by",
    objection: "a late write got 200",
  },
  {
    what: "keeps its versions after a restore",
    edit: ["etcd-store.ts", "snapshot.voter.numberedLife !== snapshot.life.id", "false"],
    fault: "etcd is restored to before the last change of holder",
    objection: "repeats",
    rounds: 4,
  },
  {
    what: "does not wait for the cloud's holder",
    edit: ["guarded-store.ts", "this.admitted.get(openedAt)?.has(key) ||", "true ||"],
    fault: "a Lease that has a leader in the cloud is named",
    rounds: 3,
  },
  {
    what: "does not wait for the site's holder",
    edit: ["claims.ts", "atLeastSince(endedAt, at) < longestMs(pattern)", "false"],
    fault: "the setting is removed and put back",
  },
  {
    what: "does not wait for its peers' promises",
    edit: ["claims.ts", "[...peers].filter((node) => !claim.promisedBy.includes(node))", "[]"],
    fault: "one hub alone names the Leases, by flag, while the cloud's leader cannot reach etcd",
  },
];

if (long) {
  test(
    "on a node by itself, Leases keep one leader through restarts and moves",
    () => expectOneLeader(startSingleNode),
    LIMIT_MS,
  );

  test(
    "in a managed pool, Leases keep one leader through changes of the members",
    () => expectOneLeader(startManagedPool),
    LIMIT_MS,
  );

  test.each(BREAKAGES)(
    "the Lease model objects to a hub that $what",
    async ({ edit: [file, sound, broken], fault, objection = "two leaders", rounds = 2 }) => {
      const model = new LeaseModel(cloud.cp, token, seed, PATIENT);
      const faults = await startOwnPool(model, await mutant(`site-leases/homes/${file}`, sound, broken));
      const violations = await model.run(faults, Array(rounds).fill(fault));
      console.log(violations.find((violation) => violation.includes(objection)));
      expect(violations.join("\n")).toContain(objection);
    },
    LIMIT_MS,
  );
}
