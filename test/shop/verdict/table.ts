/**
 * The table test: in every row, the hub's verdict before an outage must agree with what an offline reboot then does.
 * The rows of one table share a node and its reboots.
 */
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { annotate, conditionOf, SWITCH } from "../../autonomy/fixtures.js";
import { servingFlags } from "../../kubelet/kube-proxy.js";
import {
  type ControlPlane,
  type ControlPlaneOptions,
  type Json,
  type LabNode,
  type NodeOptions,
  startControlPlane,
  startNode,
  until,
} from "../../lab/index.js";

export interface Lab {
  cp: ControlPlane;
  node: LabNode;
}

type Step = (lab: Lab) => unknown;

export interface Row {
  title: string;
  /** The pod that the verdict is about, as `name` or `namespace/name`. */
  pod: string;
  /** Creates the pod. The table then waits until it works. */
  arrange: Step;
  /** Whether the pod does its job. It must need no cloud. By default: its container runs. */
  works?: Step;
  /** Brings the case about, once all pods work and before the verdict. */
  change?: Step;
  /** Left out where the pod must come back, and the hub must raise no alarm. */
  named?: {
    code: string;
    hint: RegExp;
    /** The problem concerns the whole node, so it names no pod. */
    isForNode?: boolean;
    /** Shows that the pod has tried and failed: a pattern in kubelet's log since the reboot, or a condition. */
    failure: RegExp | Step;
    /** Does what the hint says, with the link up. */
    followHint: Step;
  };
}

export interface TableOptions {
  /** The controller manager always runs. */
  controlPlane?: ControlPlaneOptions;
  /** Unless this has `hubArgs`, the hub gets a serving certificate. */
  node?: NodeOptions | ((cp: ControlPlane) => Promise<NodeOptions>);
  shutdown?: "power cut" | "clean";
  /** Runs before the rows' `arrange`. */
  prepare?: Step;
  /** Runs after the rows' `change`. */
  beforeVerdict?: Step;
  /** The pods that are meant to be pending at the cut. */
  pendingPods?: string[];
  /** These run just after the link is cut, and restored. */
  onCut?: Step;
  onRestore?: Step;
  cleanUp?: Step;
}

interface Round {
  condition: string;
  /** The blocking problems before the cut. */
  problems: Json[];
  unchecked: Json[];
  cameBack: Set<Row>;
  logs: string;
}

const LIMIT_MS = { start: 180_000, verdict: 90_000, table: 900_000 };

export function verdictTable(title: string, options: TableOptions, rows: Row[]): void {
  const named = rows.filter((row) => row.named);
  describe(title, () => {
    let lab: Lab;
    let first: Round;

    beforeAll(async () => {
      lab = {} as Lab;
      lab.cp = await startControlPlane({ controllerManager: true, ...options.controlPlane });
      await lab.cp.admin.applyFile(new URL("../../../deploy/hub-rbac.yaml", import.meta.url));
      const own = typeof options.node === "function" ? await options.node(lab.cp) : options.node;
      lab.node = await startNode(lab.cp, { hubArgs: await servingFlags(lab.cp), ...own });
      await annotate(lab.cp, lab.node.nodeName, { [SWITCH]: "true" });
      await options.prepare?.(lab);
      for (const row of rows) await row.arrange(lab);
      await untilAllWork(lab, rows);
      for (const row of rows) await row.change?.(lab);
      await options.beforeVerdict?.(lab);
      first = await rebootOffline(lab, options, rows, named);
    }, LIMIT_MS.table);

    afterAll(async () => {
      await options.cleanUp?.(lab);
      await lab.node?.stop();
      await lab.cp?.stop();
    });

    for (const row of rows) {
      test(`${row.title}: ${row.named ? "named, and stays down" : "no alarm, and comes back"}`, () => {
        const problems = first.problems.filter((problem) => isAbout(row, problem));
        expect({ verdict: problems.map(({ code }) => code), cameBack: first.cameBack.has(row) }, first.logs).toEqual({
          verdict: row.named ? [row.named.code] : [],
          cameBack: !row.named,
        });
        if (row.named) expect(problems[0].cure).toMatch(row.named.hint);
      });
    }

    test("the condition was True only if every pod came back", () => {
      expect(first.problems.filter((problem) => !rows.some((row) => isAbout(row, problem)))).toEqual([]);
      expect(first.condition).toBe(first.cameBack.size === rows.length ? "True" : "Unknown");
    });

    if (named.length === 0) return;
    test("once the hints are followed, it is True and every pod comes back", { timeout: LIMIT_MS.table }, async () => {
      await lab.node.link.restore();
      await options.onRestore?.(lab);
      await lab.node.hub.waitForLink("online");
      for (const row of named) await row.named.followHint(lab);
      await untilAllWork(lab, rows);
      const { cameBack, logs, ...verdict } = await rebootOffline(lab, options, rows, []);
      const down = rows.filter((row) => !cameBack.has(row)).map(({ pod }) => pod);
      expect({ ...verdict, down }, logs).toEqual({ condition: "True", problems: [], unchecked: [], down: [] });
    });
  });
}

function fullName({ pod }: Row): string {
  return pod.includes("/") ? pod : `default/${pod}`;
}

function isAbout(row: Row, problem: Json): boolean {
  return row.named?.isForNode ? problem.code === row.named.code : problem.pod === fullName(row);
}

async function working(lab: Lab, rows: Row[]): Promise<Row[]> {
  const running = lab.node.containers().map(({ namespace, pod }) => `${namespace}/${pod}`);
  const works = async (row: Row) => running.includes(fullName(row)) && (!row.works || (await row.works(lab)));
  const results = await Promise.all(rows.map((row) => works(row).catch(() => false)));
  return rows.filter((_, at) => results[at]);
}

function logsOf({ node }: Lab): string {
  return `Kubelet:\n${node.kubelet.logs.slice(-5000)}\nHub:\n${node.hubService.logs.slice(-2000)}`;
}

async function untilAllWork(lab: Lab, rows: Row[]): Promise<void> {
  let waiting = rows;
  const check = async () => {
    const done = await working(lab, waiting);
    waiting = waiting.filter((row) => !done.includes(row));
    return waiting.length === 0;
  };
  await until(check, () => `${waiting.map(({ pod }) => pod)} to work. ${logsOf(lab)}`, LIMIT_MS.start);
}

/** Each wait here ends early when the expected happens. If it does not, what happened is recorded all the same. */
async function rebootOffline(lab: Lab, options: TableOptions, rows: Row[], named: Row[]): Promise<Round> {
  const { cp, node } = lab;
  let verdict: Omit<Round, "cameBack" | "logs">;
  const isAsExpected = async () => {
    const { problems, unchecked = [] } = (await node.hub.status()).autonomy;
    const condition = (await conditionOf(cp, node.nodeName))?.status;
    verdict = { condition, unchecked, problems: problems.filter(({ blocking }) => blocking) };
    const { items } = await cp.admin.get("/api/v1/pods");
    return (
      items.every(
        ({ metadata, status }) => status.phase === "Running" || options.pendingPods?.includes(metadata.name),
      ) &&
      condition === (named.length > 0 ? "Unknown" : "True") &&
      named.every((row) => verdict.problems.some((problem) => isAbout(row, problem))) &&
      verdict.problems.every((problem) => named.some((row) => isAbout(row, problem))) &&
      (named.length > 0 || unchecked.length === 0)
    );
  };
  // An earlier check of the node could hide a false alarm.
  const since = Date.now() / 1000;
  const checkedAt = () => node.hub.metric("edgehub_autonomy_node_check_timestamp_seconds");
  await until(async () => (await checkedAt()) > since, "a new check of the node", LIMIT_MS.verdict);
  await until(isAsExpected, "the verdict", LIMIT_MS.verdict).catch(() => {});

  await node.link.cut();
  await options.onCut?.(lab);
  await (options.shutdown === "clean" ? node.shutDown() : node.powerCut());
  const logStart = node.kubelet.logs.length;
  await node.powerOn();

  const others = rows.filter((row) => !named.includes(row));
  await untilAllWork(lab, others).catch(() => {});
  for (const row of named) {
    const { failure } = row.named;
    const hasFailed = () =>
      failure instanceof RegExp ? failure.test(node.kubelet.logs.slice(logStart)) : failure(lab);
    const isDecided = async () => (await working(lab, [row])).length > 0 || hasFailed();
    await until(isDecided, () => `${row.pod} to start or fail. ${logsOf(lab)}`, LIMIT_MS.start);
  }
  return { ...verdict, cameBack: new Set(await working(lab, rows)), logs: logsOf(lab) };
}
