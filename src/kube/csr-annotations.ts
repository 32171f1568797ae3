/** What the controller writes on a signing request that it leaves pending, for the hub that waits for it. */
export const CSR_ANNOTATIONS = {
  /** Why the request is not approved. */
  objection: "edgehub.io/not-approved",
  /** Those of its addresses that another Node lists too, separated by commas. */
  sharedAddresses: "edgehub.io/shared-addresses",
} as const;
