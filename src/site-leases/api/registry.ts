/** Creates, updates and deletes Leases by the API server's rules. Each change is one compare-and-swap in the store. */
import { randomInt, randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { asString, isDnsSubdomain, parseVersion } from "../../kube/index.js";
import { refuse } from "../../offline-writes/index.js";
import type { Lease, LeaseName, LeaseStore } from "../contract.js";
import { ANY_NAME } from "../patterns.js";
import {
  alreadyExists,
  checkValid,
  conflict,
  forbidden,
  invalidValue,
  MODIFIED,
  notFound,
  unclassified,
} from "./errors.js";
import type { DeleteOptions } from "./options.js";
import { faultsOfCreate, faultsOfUpdate, finalizersOf } from "./validation.js";

/** Each renewal is synced on every voter's flash, and any pod with the right can make Leases. A real one has 1 KiB. */
export const LEASE_LIMITS = { bytes: 16 * 1024, perNamespace: 256 };
/** A write that names no version is tried again when it loses a race. */
const MAX_ATTEMPTS = 10;
/** The API server's rule for `generateName`. */
const GENERATED = { maxPrefix: 58, length: 5, alphabet: "bcdfghjklmnpqrstvwxz2456789" };
/** The members that the server sets after a create. */
const NOT_YET_SET = { resourceVersion: undefined, deletionTimestamp: undefined, deletionGracePeriodSeconds: undefined };

export interface Call {
  signal: AbortSignal;
  isDryRun: boolean;
}

export interface Outcome {
  kind: "created" | "updated" | "deleted";
  lease: Lease;
}

export class LeaseRegistry {
  constructor(
    private readonly store: LeaseStore,
    private readonly withheld: () => readonly string[],
  ) {}

  /** No Lease has an invalid name, so the store never sees one. */
  async find(name: LeaseName, signal: AbortSignal): Promise<Lease | undefined> {
    return isDnsSubdomain(name.name) ? this.store.get(name, signal) : undefined;
  }

  async create(sent: Lease, call: Call): Promise<Outcome> {
    const { namespace, name, generateName, resourceVersion } = sent.metadata;
    const lease = asCreated(withMetadata(sent, { ...NOT_YET_SET, name: name || generate(asString(generateName)) }));
    if (parseVersion(resourceVersion) > 0 && !call.isDryRun)
      throw unclassified("resourceVersion should not be set on objects to be created");
    return this.change({ namespace, name: lease.metadata.name }, call, (previous) => {
      if (previous) throw alreadyExists(lease.metadata.name);
      return { kind: "created", lease };
    });
  }

  /** A PUT creates a Lease that does not exist, if `authorizeCreate` passes. */
  update(sent: Lease, call: Call, authorizeCreate: () => Promise<unknown>): Promise<Outcome> {
    const { namespace, name, uid } = sent.metadata;
    return this.change({ namespace, name }, call, async (previous) => {
      checkPrecondition(name, "UID", uid, previous?.metadata.uid);
      if (previous) return updated(sent, previous);
      sentVersion(sent);
      await authorizeCreate();
      return { kind: "created", lease: asCreated(sent) };
    });
  }

  patch(name: LeaseName, call: Call, apply: (previous: Lease) => Promise<Lease>): Promise<Outcome> {
    return this.change(name, call, async (previous) => {
      if (!previous) throw notFound(name.name);
      return updated(await apply(previous), previous);
    });
  }

  /** The site has no garbage collector and no dependents, so every propagation policy deletes at once. */
  delete(name: LeaseName, call: Call, { uid, resourceVersion }: DeleteOptions["preconditions"]): Promise<Outcome> {
    return this.change(name, call, (previous) => {
      if (!previous) throw notFound(name.name);
      const { metadata } = previous;
      checkPrecondition(name.name, "UID", uid, metadata.uid, "Lease");
      checkPrecondition(name.name, "ResourceVersion", resourceVersion, metadata.resourceVersion, "Lease");
      if (finalizersOf(previous).length === 0) return { kind: "deleted", lease: previous };
      if (metadata.deletionTimestamp) return { kind: "updated", lease: previous };
      const generation = metadata.generation ? { generation: Number(metadata.generation) + 1 } : {};
      const marked = { ...metadata, ...generation, deletionTimestamp: now(), deletionGracePeriodSeconds: 0 };
      return { kind: "updated", lease: { ...previous, metadata: marked } };
    });
  }

  private async change(
    name: LeaseName,
    { signal, isDryRun }: Call,
    decide: (previous: Lease | undefined) => Outcome | Promise<Outcome>,
  ): Promise<Outcome> {
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      const previous = await this.find(name, signal);
      const outcome = await decide(previous);
      const { kind, lease } = outcome;
      if (kind === "created") await this.checkRoom(name, signal);
      if (isDryRun || (kind === "updated" && isDeepStrictEqual(lease, previous))) return outcome;
      // A renewal that its client has given up must not be stored late.
      signal.throwIfAborted();
      const stored = await this.store.swap(previous, kind === "deleted" ? undefined : lease, signal);
      if (stored !== "conflict") return kind === "deleted" ? outcome : { kind, lease: stored };
    }
    throw conflict(name.name, MODIFIED);
  }

  /** The setting itself bounds the Leases that it names one by one. Racing creates may each take the last place. */
  private async checkRoom({ namespace, name }: LeaseName, signal: AbortSignal): Promise<void> {
    if (!this.withheld().includes(`${namespace}/${ANY_NAME}`)) return;
    const { perNamespace } = LEASE_LIMITS;
    if ((await this.store.list(namespace, signal)).items.length >= perNamespace)
      throw forbidden(name, `exceeded quota: a site keeps at most ${perNamespace} Leases in a namespace; delete some`);
  }
}

function checkPrecondition(name: string, what: string, wanted: unknown, actual: unknown = "", kind?: string): void {
  if (wanted !== undefined && wanted !== actual)
    throw conflict(
      name,
      `Precondition failed: ${what} in precondition: ${wanted}, ${what} in object meta: ${actual}`,
      kind,
    );
}

/** Only what the client chooses counts, so a Lease that was accepted can always be sent back. */
function checkSize(lease: Lease): void {
  if (Buffer.byteLength(JSON.stringify(withMetadata(lease, NOT_YET_SET))) > LEASE_LIMITS.bytes)
    refuse(413, `a site Lease may have at most ${LEASE_LIMITS.bytes} bytes; shorten its annotations`);
}

function asCreated(sent: Lease): Lease {
  const lease = withMetadata(sent, { resourceVersion: undefined, uid: randomUUID(), creationTimestamp: now() });
  checkValid("Lease", lease.metadata.name, faultsOfCreate(lease));
  checkSize(lease);
  return lease;
}

function sentVersion({ metadata: { resourceVersion = "0" } }: Lease): bigint {
  if (!/^\d{1,20}$/.test(resourceVersion)) throw unclassified("metadata.resourceVersion is not a number");
  return BigInt(resourceVersion);
}

function updated(sent: Lease, previous: Lease): Outcome {
  const [{ name }, held, version] = [sent.metadata, previous.metadata, sentVersion(sent)];
  if (version === 0n)
    checkValid("leases", name, [invalidValue("metadata.resourceVersion", 0, "must be specified for an update")]);
  if (version !== BigInt(held.resourceVersion ?? 0)) throw conflict(name, MODIFIED);
  const lease = withMetadata(sent, {
    resourceVersion: held.resourceVersion,
    generation: held.generation,
    creationTimestamp: held.creationTimestamp,
    uid: sent.metadata.uid ?? held.uid,
    deletionTimestamp: held.deletionTimestamp ?? sent.metadata.deletionTimestamp,
    deletionGracePeriodSeconds: sent.metadata.deletionGracePeriodSeconds ?? held.deletionGracePeriodSeconds,
  });
  checkValid("Lease", name, faultsOfUpdate(lease, previous));
  checkSize(lease);
  return { kind: held.deletionTimestamp && finalizersOf(lease).length === 0 ? "deleted" : "updated", lease };
}

/**
 * Sets or removes the members that are the server's. The site tracks no field managers. It also drops the fields of
 * coordinated leader election, as an API server does by default, because their controller runs in the cloud.
 */
function withMetadata({ metadata, spec }: Lease, changes: Record<string, unknown>): Lease {
  const changed = {
    metadata: { ...metadata, selfLink: undefined, managedFields: undefined, ...changes },
    spec: { ...spec, strategy: undefined, preferredHolder: undefined },
  };
  return JSON.parse(JSON.stringify(changed));
}

function generate(prefix: string): string {
  const { maxPrefix, length, alphabet } = GENERATED;
  return (
    prefix && prefix.slice(0, maxPrefix) + Array.from({ length }, () => alphabet[randomInt(alphabet.length)]).join("")
  );
}

function now(): string {
  return new Date().toISOString().replace(/\.\d+Z$/, "Z");
}
