---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.19.0
    helm.sh/resource-policy: keep
  name: offloadnodes.memlane.io
spec:
  group: memlane.io
  names:
    categories:
    - memlane
    kind: OffloadNode
    listKind: OffloadNodeList
    plural: offloadnodes
    shortNames:
    - oln
    singular: offloadnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Gateway")].reason
      name: Gateway
      type: string
    - jsonPath: .status.engine
      name: Engine
      type: string
    - jsonPath: .status.pool.hugepages
      name: Hugepages
      type: string
    - jsonPath: .status.pool.used
      name: Used
      type: string
    - jsonPath: .status.pool.limit
      name: Pool
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .status.conditions[?(@.type=="DSA")].message
      name: DSA
      priority: 1
      type: string
    - jsonPath: .status.version
      name: Version
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          OffloadNode reports the engines, queues, pool and calibration of the node that it is named after.
          The node's agent writes it, and the operator removes it with the node.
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
          status:
            description: OffloadNodeStatus is what a node's sidecar last reported.
            properties:
              calibration:
                description: What copies cost on this node.
                properties:
                  cacheCrossoverBytes:
                    description: The largest payload that is better copied through
                      the cache than around it.
                    format: int64
                    type: integer
                  copyThreads:
                    description: How many threads share a large copy by default.
                    format: int32
                    type: integer
                  paths:
                    description: One fit for each way of copying.
                    items:
                      description: NodePath is the cost of one way of copying.
                      properties:
                        bytesPerSecond:
                          description: The speed of a large copy.
                          format: int64
                          type: integer
                        engine:
                          description: The engine that was measured. A dsa-model fit
                            says nothing about hardware.
                          type: string
                        fixedNanoseconds:
                          description: The fixed cost of a copy, in nanoseconds.
                          format: int64
                          type: integer
                        path:
                          description: The submission path.
                          type: string
                        thresholdBytes:
                          description: Smaller copies stay on the calling thread.
                          format: int64
                          type: integer
                      required:
                      - bytesPerSecond
                      - engine
                      - fixedNanoseconds
                      - path
                      - thresholdBytes
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  source:
                    description: 'Where the figures came from: measured, stored or
                      built-in.'
                    type: string
                type: object
              conditions:
                description: Ready, Hugepages, DSA, Gateway unless that is off and,
                  if provisioning failed, Provisioned.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              engine:
                description: 'What `engine: auto` uses for a large copy: cpu, dsa
                  or dsa-model.'
                type: string
              gatewayAddress:
                description: Where other nodes' gateways reach this one's, as IP:PORT.
                  Empty if the gateway is off.
                type: string
              heartbeatTime:
                description: When the agent last wrote this status. It does so at
                  least once a minute.
                format: date-time
                type: string
              pods:
                description: How many pods are connected.
                format: int32
                type: integer
              pool:
                description: The node's shared memory.
                properties:
                  hugepages:
                    description: Whether new segments get hugepages, as `memlane status`
                      words it.
                    type: string
                  limit:
                    anyOf:
                    - type: integer
                    - type: string
                    description: The ceiling on payload segments.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  used:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Payload segments that the kernel has not freed.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - limit
                - used
                type: object
              queues:
                description: The node's DSA work queues.
                items:
                  description: NodeQueue is a DSA work queue.
                  properties:
                    mode:
                      description: Shared or dedicated.
                      type: string
                    name:
                      description: The queue, such as wq0.0.
                      type: string
                    problem:
                      description: Why it is not healthy.
                      type: string
                    remedy:
                      description: What to do about that.
                      type: string
                    state:
                      description: 'Whether it works: healthy, skipped, failed or
                        stalled.'
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              services:
                description: The services that have a replica or a client here.
                items:
                  description: NodeService is a service on one node.
                  properties:
                    clients:
                      description: How many clients here are registered.
                      format: int32
                      type: integer
                    name:
                      description: The service's name.
                      type: string
                    namespace:
                      description: The service's namespace.
                      type: string
                    refusedClients:
                      description: How many of them were denied every replica.
                      format: int32
                      type: integer
                    replicas:
                      description: How many replicas here take calls.
                      format: int32
                      type: integer
                  required:
                  - clients
                  - name
                  - namespace
                  - replicas
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              version:
                description: The sidecar's release.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
