import { configMap, pod } from "../../lab/index.js";
import { verdictTable } from "./table.js";

verdictTable("the control", {}, [
  {
    title: "a pod with a ConfigMap and a token",
    pod: "plain",
    async arrange({ cp, node }) {
      await cp.admin.create(configMap("plain", { setting: "on" }));
      const script = "cat /config/plain/setting; echo; exec sleep 86400";
      await cp.admin.create(pod("plain", { nodeName: node.nodeName, configMaps: ["plain"], script }));
    },
    works: ({ node }) => node.podOutput("plain") === "on\n",
  },
]);
