# Every field, none at its default.
apiVersion: memlane.io/v1alpha1
kind: OffloadPolicy
metadata:
  name: detector
spec:
  selector: {matchLabels: {app: detector}}
  mode: pipelined
  pipelineDepth: 8
  engine: cpu
  copyThreads: 2
  offloadThreshold: 256Ki
  cacheInjection: never
  polling:
    strategy: hybrid
    spinBudget: 50us
    deferFraction: 0.9
  delivery: isolated
  memory:
    quota: 1.5Gi
    placement: receiver
  remote: never
  allow:
    - namespace: ingest
      serviceAccount: loader
  autotune: {mode: off, objective: throughput}
