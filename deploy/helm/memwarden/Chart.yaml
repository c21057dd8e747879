apiVersion: v2
name: memwarden
description: Governed memory for AI agents, as a sidecar in their pods or as a service of its own
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
