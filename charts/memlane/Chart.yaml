apiVersion: v2
name: memlane
description: Large calls between pods on one node, through hugepage shared memory
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhook match conditions and the sleep action of preStop hooks.
kubeVersion: ">=1.30.0-0"
keywords: [ipc, shared-memory, hugepages, dsa]
