/** Says who a request is from. Only a client certificate counts, and no token does. */
import { X509Certificate } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { TLSSocket } from "node:tls";
import { quoted } from "../../base/index.js";
import { nodeNameOf } from "../../cloud/index.js";
import { refuse } from "../../offline-writes/index.js";
import { ROLE_PREFIX, ROLES, type Role } from "../contract.js";
import type { Parts } from "../feature.js";

/** A member passes a technician's request on with her certificate, in base64, and the name of the node that it means. */
export const FORWARDED = { certificate: "x-edgehub-technician", node: "x-edgehub-node" };
const ADVICE = "get a kubeconfig with `edgehub kubeconfig`";

export interface Caller {
  user: string;
  role: Role;
  /** Undefined for root, who reaches only this node. */
  technician?: { pool: string; certificate: X509Certificate };
  /** The member that passed the request on. Such a request goes no further. */
  through?: string;
}

export const ROOT: Caller = { user: "root", role: "operate" };

/** Throws a 401 or 403. Call it again for a long request, since a certificate may expire or lose its CA. */
export async function authenticate(parts: Parts, { socket, headers }: IncomingMessage): Promise<Caller> {
  const tls = socket as TLSSocket;
  const { raw, subject } = tls.getPeerCertificate() ?? {};
  if (!raw) return refuse(401, `the site API takes only a client certificate; ${ADVICE}`);
  if (Object.keys(headers).some((name) => name.startsWith("impersonate-")))
    refuse(403, "the site API has no impersonation");
  const certificate = new X509Certificate(raw);
  if (isIssuedBy(certificate, parts.authorities.root?.cert)) {
    checkDates(parts, certificate);
    return ROOT;
  }
  const forwarded = headers[FORWARDED.certificate];
  if (typeof forwarded !== "string") return technicianIn(parts, certificate);

  const { nodeName } = parts.hub;
  const through = tls.authorized ? nodeNameOf({ subject }) : undefined;
  // A member whose port is on loopback has an address that leads each of the others to itself.
  if (headers[FORWARDED.node] !== nodeName) refuse(421, `this is ${nodeName}`);
  if (!through || !parts.members.others.some(({ node }) => node === through))
    return refuse(
      401,
      `${nodeName} takes a forwarded request only from a member of its pool, with a valid node certificate`,
    );
  return { ...(await technicianIn(parts, parse(Buffer.from(forwarded, "base64")))), through };
}

export function describeCaller({ user, role, technician, through }: Caller): string {
  return technician ? `${user} (role ${role}${through ? `, through ${through}` : ""})` : "root on the node";
}

async function technicianIn(parts: Parts, certificate: X509Certificate | undefined): Promise<Caller> {
  const { authorities, hub } = parts;
  const { CN: user, O: organization, OU: pool } = certificate?.toLegacyObject().subject ?? {};
  const role = ROLES.find((each) => organization === ROLE_PREFIX + each);
  if (!certificate || !role || typeof user !== "string" || typeof pool !== "string")
    return refuse(401, `this is not a certificate for the site API of ${hub.nodeName}; ${ADVICE}`);
  await authorities.untilSettingsAreRead();
  if (!isIssuedBy(certificate, authorities.technicianCa))
    refuse(
      401,
      `${hub.nodeName} does not know this certificate's CA: it was replaced, or made since the node was last online`,
    );
  checkDates(parts, certificate);
  if (pool !== authorities.pool)
    refuse(403, `this certificate is for the pool ${quoted(pool)}, and ${hub.nodeName} is not in it`);
  return { user, role, technician: { pool, certificate } };
}

function checkDates({ hub }: Parts, { validFrom, validTo }: X509Certificate): void {
  const [from, to, now] = [validFrom, validTo, Date.now()].map((time) => new Date(time).toISOString()) as [
    string,
    string,
    string,
  ];
  if (now < from || now > to)
    refuse(
      401,
      `this certificate ${now > to ? `expired at ${to}` : `is valid from ${from}`}, and the clock of ${hub.nodeName} says ${now}`,
    );
}

function isIssuedBy(certificate: X509Certificate, ca: string | undefined): boolean {
  const issuer = ca === undefined ? undefined : parse(ca);
  return (
    issuer !== undefined && !certificate.ca && certificate.checkIssued(issuer) && certificate.verify(issuer.publicKey)
  );
}

function parse(encoded: string | Buffer): X509Certificate | undefined {
  try {
    return new X509Certificate(encoded);
  } catch {
    return undefined;
  }
}
