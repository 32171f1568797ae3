import type { LabPool } from "../coordinator/pool.js";
import { FAULTS, type Faults } from "./faults.js";

/** What can go wrong in a pool. Each mends what it broke. */
export function poolFaults(pool: LabPool): Faults {
  /** Strikes whoever leads, and lets a successor write before the old leader is back. */
  const onLeader =
    (strike, mend): Faults[string] =>
    async ({ site, meanwhile }) => {
      const leader = await pool.leader();
      const work = site === leader ? undefined : meanwhile;
      await strike(leader);
      await work?.();
      await pool.leader(pool.sites.filter((other) => other !== leader));
      await work?.();
      await mend(leader);
      await meanwhile();
    };
  return {
    "leader killed": onLeader(
      ({ hub }) => hub.kill(),
      ({ hub }) => hub.restart(),
    ),
    "leader cut off": onLeader(
      ({ link }) => link.cut(),
      ({ link }) => link.restore(),
    ),
    "leader frozen": onLeader(
      ({ hub }) => hub.signal("SIGSTOP"),
      ({ hub }) => hub.signal("SIGCONT"),
    ),
    async "etcd stopped"({ meanwhile }) {
      await pool.etcd.kill();
      await meanwhile();
      await pool.etcd.start();
    },
    async "etcd emptied"({ meanwhile }) {
      await Promise.all([meanwhile(), pool.etcd.restore()]);
      await meanwhile();
    },
    async "etcd restored from an old snapshot"({ site, meanwhile }) {
      const snapshot = pool.etcd.snapshot();
      await meanwhile();
      await site.link.cut();
      await pool.etcd.restore(snapshot);
      await meanwhile();
      await site.link.restore();
    },
    async "whole site cut off"({ site, meanwhile }) {
      for (const { link } of pool.sites) await link.cut();
      await meanwhile();
      await site.hub.restart();
      await meanwhile();
      for (const { link } of pool.sites) await link.restore();
    },
    "kill during a cut": FAULTS["kill during a cut"],
  };
}
