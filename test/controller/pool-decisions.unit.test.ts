/** Runs the controller's decisions against simulated hubs that lag, go offline and lose their Nodes. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { settingsOf } from "../../src/base/index.js";
import { assignmentFor } from "../../src/controller/pools/assignment.js";
import { poolFlags } from "../../src/controller/pools/flags.js";
import { advance } from "../../src/controller/pools/generations.js";
import { updateMembership } from "../../src/controller/pools/membership.js";
import { conditionOf, type PodCondition } from "../../src/controller/pools/pod-status.js";
import { POOL_NODES, type PoolNode } from "../../src/controller/pools/pool-nodes.js";
import { ProblemDelay } from "../../src/controller/pools/problem-delay.js";
import {
  emptyState,
  generationsOf,
  leaversOf,
  newGenerationId,
  parseState,
  stateName,
  voterName,
} from "../../src/controller/pools/state.js";
import type { PoolView } from "../../src/controller/pools/view.js";
import type { PoolAssignment } from "../../src/pool-api/index.js";

const SETTINGS = settingsOf(poolFlags, new Map());
const NAMES = ["a", "b", "c", "d"];
const SEED = 16;

class Machine {
  node: PoolNode | undefined;
  isOnline = true;
  /** What the hub has on disk. */
  assignment: PoolAssignment | undefined;
  confirmed = "";
  readonly certificates = new Set<string>();

  constructor(readonly name: string) {
    this.register();
    (this.node as PoolNode).pool = "p";
  }

  register(): void {
    this.node ??= POOL_NODES.summarize({
      metadata: { name: this.name },
      status: { addresses: [{ type: "InternalIP", address: `10.0.0.${NAMES.indexOf(this.name) + 1}` }] },
    });
    this.node.isReady = true;
  }

  get using(): string {
    const id = this.assignment?.current?.id ?? "";
    return this.certificates.has(id) ? id : "";
  }

  get wanted(): string[] {
    return [this.assignment?.current, this.assignment?.next].flatMap((each) => each?.id ?? []);
  }
}

class World {
  state = emptyState("p");
  now = 0;
  readonly machines = NAMES.map((name) => new Machine(name));
  readonly pods = new Map<string, { uid: string; condition: PodCondition }>();
  readonly started: string[] = [];

  decide(): void {
    this.now += 2_000;
    const machine = (name: string) => this.machines.find((each) => each.name === name);
    const view: PoolView = {
      now: this.now,
      labelled: this.machines.flatMap(({ node }) => (node?.pool ? [node] : [])),
      node: (name) => machine(name)?.node,
      pod: (generation, voter) => this.pods.get(voterName(generation, voter)),
      isRequesting: (name, id) => machine(name)?.wanted.includes(id) ?? false,
    };
    // Each decision starts from the stored text, as after a restart.
    const state = parseState(JSON.stringify(this.state)) as typeof this.state;
    updateMembership(state, view);
    const { start } = advance(state, view, SETTINGS);
    if (start) {
      const id = `g${this.started.length}`;
      const authority = { cert: "", key: "", expiresAt: 1e13 };
      state.next = {
        id,
        port: 1,
        image: "",
        startedAt: this.now,
        authority,
        voters: structuredClone(start.voters),
        holders: [],
      };
      this.started.push(id);
    }
    this.state = state;
    for (const generation of generationsOf(state))
      for (const voter of generation.voters) {
        const uid = voterName(generation, voter);
        if (!voter.podUid && machine(voter.node)?.isOnline) this.pods.set(uid, { uid, condition: "ready" });
      }
  }

  /** The controller writes the Node. */
  tell({ node, name }: Machine): void {
    const assignment = node?.pool ? assignmentFor(this.state, name) : undefined;
    if (!node || (node.pool && !assignment)) return;
    node.assignment = assignment && JSON.stringify(assignment);
    node.confirm = leaversOf(this.state)
      .flatMap((each) => (each.node === name ? [each.token] : []))
      .join();
  }

  /** The hub reads its Node, and gets the certificates that the controller would sign. */
  read(machine: Machine): void {
    const { node, isOnline, name } = machine;
    if (!node || !isOnline) return;
    machine.assignment = node.assignment ? JSON.parse(node.assignment) : undefined;
    machine.confirmed = node.confirm || machine.confirmed;
    for (const { id, holders } of generationsOf(this.state))
      if (holders.some((holder) => holder.node === name && !holder.token)) machine.certificates.add(id);
  }

  acknowledge({ node, isOnline, using, confirmed, certificates }: Machine): void {
    if (node && isOnline)
      node.acknowledgement = { version: 1, using, confirmed, certified: [...certificates], ownEtcd: false };
  }

  round(): void {
    this.decide();
    for (const machine of this.machines)
      for (const step of ["tell", "read", "acknowledge"] as const) this[step](machine);
  }

  check(): void {
    const { current, former } = this.state;
    if (former.length > 0) return;
    const stale = this.machines.find(({ using }) => using && using !== current?.id);
    if (stale) throw new Error(`${stale.name} still uses ${stale.using}, which has ended`);
  }
}

const STEPS: Record<string, (world: World, machine: Machine) => unknown> = {
  round: (world) => world.round(),
  rounds: (world) => [1, 2, 3].map(() => [world.round(), world.check()]),
  // The hubs act, and their acknowledgements are lost.
  unacknowledged: (world, machine) => [1, 2].map(() => [world.decide(), world.tell(machine), world.read(machine)]),
  decide: (world) => world.decide(),
  tell: (world, machine) => world.tell(machine),
  acknowledge: (world, machine) => world.acknowledge(machine),
  label: (_, { node }) => node && Object.assign(node, { pool: node.pool ? undefined : "p" }),
  cut: (_, machine) => Object.assign(machine, { isOnline: false }),
  notice: (_, { node, isOnline }) => node && Object.assign(node, { isReady: isOnline }),
  connect: (_, machine) => Object.assign(machine, { isOnline: true }).register(),
  deleteNode: (_, machine) => Object.assign(machine, { node: undefined }),
  deletePod: (world) => world.pods.delete([...world.pods.keys()].at(-1) ?? ""),
  // A fenced machine is off, and comes back only with its link.
  fence: (_, machine) => {
    if (!machine.node) return;
    Object.assign(machine, { isOnline: false, assignment: undefined });
    Object.assign(machine.node, { isFenced: true, isReady: false, assignment: undefined });
  },
};

test(`no generation ends while a hub uses it, and the pool always settles (seed ${SEED})`, () => {
  const step = fc.tuple(fc.constantFrom(...Object.keys(STEPS)), fc.nat(NAMES.length - 1));
  let started = 0;
  const property = fc.property(fc.array(step, { minLength: 30, maxLength: 80 }), (steps) => {
    const world = new World();
    for (const [name, index] of steps) {
      STEPS[name](world, world.machines[index]);
      world.check();
    }
    for (const machine of world.machines) STEPS.connect(world, machine);
    // Its last steps let an hour pass, for any backoff.
    for (let round = 0; round < 20; round++) {
      if (round === 10) world.now += 3_600_000;
      world.round();
      world.check();
    }
    const members = world.machines.filter(({ node }) => node?.pool && !node.isFenced);
    const { current, next, former } = world.state;
    expect([next, former]).toEqual([undefined, []]);
    expect(current?.voters.length ?? 0).toBe(members.length >= 3 ? 3 : Math.min(members.length, 1));
    expect(world.machines.filter(({ using }) => using)).toEqual(members);
    started += world.started.length;
  });
  fc.assert(property, { seed: SEED, numRuns: 300 });
  expect(started).toBeGreaterThan(500);
});

test("every label value gives valid and distinct names", () => {
  const pools = ["shop-7", "Shop-7", "shop_7", "shop.7", "0", `${"a".repeat(31)}._B`, "Z".repeat(63)];
  for (const name of pools.flatMap((pool) => [stateName(pool), newGenerationId(pool)]))
    expect(name).toMatch(/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])$/);
  expect(new Set(pools.map(stateName)).size).toBe(pools.length);
});

test.each(["", "null", "{}", "[", JSON.stringify({ ...emptyState("p"), version: 2 })])(
  "the state %j is not used",
  (text) => {
    expect(parseState(text)).toBeUndefined();
  },
);

test.each(["null", "7", "{", '{"version":2,"using":"","certified":[]}', '{"version":1,"using":1,"certified":[]}'])(
  "the acknowledgement %j counts as none",
  (text) => {
    const metadata = { name: "a", annotations: { "edgehub.io/pool-acknowledged": text } };
    expect(POOL_NODES.summarize({ metadata }).acknowledgement).toBeUndefined();
  },
);

test.each([
  [{ waiting: { reason: "ContainerCreating" } }, "", "pending"],
  [{ waiting: { reason: "ErrImagePull" } }, "", "image-missing"],
  [
    { waiting: { reason: "RunContainerError" } },
    'exec: "etcd": executable file not found in $PATH',
    "image-without-etcd",
  ],
  [{ waiting: { reason: "CrashLoopBackOff" } }, "bind: cannot assign requested address", "address-missing"],
  [{ waiting: { reason: "CrashLoopBackOff" } }, "member 1 has already been bootstrapped", "crashing"],
  [{ running: {} }, "bind: address already in use", "running"],
])("a container that is %j after %j is %s", (state, message, condition) => {
  const containerStatuses = [{ state, lastState: { terminated: { message } } }];
  expect(conditionOf({ metadata: {}, status: { containerStatuses } })).toBe(condition);
});

test("a problem that may pass is published once it has lasted, and a crash loop does not make one come and go", () => {
  const delay = new ProblemDelay(1_000);
  const problem = (code: string) => ({ code, message: "", hint: "" });
  const passing = [{ ...problem("pool-voters-unreachable"), node: "a", mayPass: true }];
  expect(delay.select("p", passing, [], 0)).toEqual({ problems: [], wakeAt: 1_000 });
  expect(delay.select("p", [], [], 900).problems).toEqual([]);
  const taken = [problem("pool-etcd-port-taken")];
  expect(delay.select("p", passing, taken, 1_000).problems).toEqual(taken);
  expect(delay.select("p", passing, taken, 2_000).problems).toEqual([problem("pool-voters-unreachable")]);
});
