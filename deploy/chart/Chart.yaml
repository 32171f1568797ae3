apiVersion: v2
name: edge-hub
description: Edge Hub's parts in the cluster. The hub itself is installed on each node.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
