# Laid over installed.yaml.
- apiVersion: memlane.io/v1alpha1
  kind: OffloadPolicy
  metadata: {namespace: vision, name: cameras}
  spec: {selector: {matchLabels: {tier: edge}}, autotune: {mode: apply, objective: cpu}}
  status:
    workloads:
      - kind: DaemonSet
        name: camera
        pods: 3
        tuning:
          state: Converged
          message: no candidate proved 5% better than the tuned settings
          objective: cpu
          settings: {polling.strategy: block}
          traffic: {callsPerSecond: 450, meanBytes: 150528, meanLatencyNanoseconds: 2200000, concurrency: 1}
          search: {resumeTime: NOW}
          recommendation:
            settings: {polling.strategy: block}
            changes: &blocking [{key: polling.strategy, from: auto, to: block}]
            reason: these settings won on live calls
            evidence: {source: Trial, objective: cpu, unit: cpu-ns/call, baseline: 240000, candidate: 60000, gainPercent: 75, lowPercent: 71, highPercent: 78, pairs: 10, calls: 4500}
          decisions:
            - {time: NOW, outcome: Kept, changes: *blocking, message: "CPU per call 60 µs against 240 µs, 75% better"}
            - {time: NOW, outcome: NoGain, changes: [{key: cacheInjection, from: auto, to: never}], message: "CPU per call 61 µs against 60 µs, 2% worse"}
      - {kind: Job, name: camera, pods: 1}
