import { defineConfig } from "vitest/config";

const KUBELET_TESTS = "test/kubelet/**/*.test.ts";
const TOOL_TESTS = "test/tools/**/*.test.ts";

export default defineConfig({
  test: {
    globalSetup: "test/lab/global-setup.ts",
    // Each worker runs a control plane of its own.
    maxWorkers: 2,
    projects: [
      {
        test: {
          name: "default",
          include: ["test/**/*.test.ts"],
          exclude: [KUBELET_TESTS, TOOL_TESTS],
          testTimeout: 120_000,
          hookTimeout: 180_000,
        },
      },
      { test: { name: "tools", include: [TOOL_TESTS], testTimeout: 180_000, hookTimeout: 180_000 } },
      {
        test: {
          name: "kubelet",
          include: [KUBELET_TESTS],
          fileParallelism: false,
          sequence: { groupOrder: 1 },
          testTimeout: 300_000,
          hookTimeout: 300_000,
        },
      },
    ],
  },
});
