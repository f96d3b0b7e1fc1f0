---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.19.0
    helm.sh/resource-policy: keep
  name: benchmarkruns.memlane.io
spec:
  group: memlane.io
  names:
    categories:
    - memlane
    kind: BenchmarkRun
    listKind: BenchmarkRunList
    plural: benchmarkruns
    singular: benchmarkrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.workloads
      name: Workloads
      type: string
    - jsonPath: .spec.scale
      name: Scale
      type: string
    - jsonPath: .spec.metTargets
      name: Met
      type: integer
    - jsonPath: .spec.missedTargets
      name: Missed
      type: integer
    - jsonPath: .spec.failedCells
      name: Failed
      type: integer
    - jsonPath: .spec.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          BenchmarkRun is the record of one `memlane bench run --cluster`. The command writes it when the run
          has ended, and it stays until someone deletes it. Creating one starts nothing.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: BenchmarkRunSpec is what ran, and what it found.
            properties:
              failedCells:
                description: How many cells could not be measured, or gave a wrong
                  output.
                format: int32
                minimum: 0
                type: integer
              image:
                description: The pods' image.
                maxLength: 1024
                type: string
              metTargets:
                description: How many of the benchmark's targets were met.
                format: int32
                minimum: 0
                type: integer
              missedTargets:
                description: How many were missed.
                format: int32
                minimum: 0
                type: integer
              node:
                description: The node that both pods ran on.
                maxLength: 253
                type: string
              results:
                description: The JSON of `memlane bench run -o json`, compressed with
                  gzip. Its field `format` is its version.
                format: byte
                maxLength: 1048576
                type: string
              scale:
                description: The share of the workloads' full size, as a decimal number.
                maxLength: 32
                type: string
              workloads:
                description: The workloads that were measured.
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
            required:
            - failedCells
            - image
            - metTargets
            - missedTargets
            - node
            - results
            - scale
            - workloads
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
