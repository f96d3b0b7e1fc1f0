---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.19.0
    helm.sh/resource-policy: keep
  name: offloadpolicies.memlane.io
spec:
  group: memlane.io
  names:
    categories:
    - memlane
    kind: OffloadPolicy
    listKind: OffloadPolicyList
    plural: offloadpolicies
    shortNames:
    - olp
    singular: offloadpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .spec.engine
      name: Engine
      type: string
    - jsonPath: .spec.delivery
      name: Delivery
      type: string
    - jsonPath: .spec.memory.quota
      name: Quota
      type: string
    - jsonPath: .status.conditions[?(@.type=="Conflicted")].status
      name: Conflicted
      type: string
    - jsonPath: .status.conditions[?(@.type=="InUse")].message
      name: Workloads
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          OffloadPolicy says how a workload's calls travel and how much shared memory its pods get.
          Changes reach running pods without a restart.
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
            default: {}
            description: |-
              OffloadPolicySpec is also the sidecar's policy format. A field left at `auto` takes the node's
              calibrated default.
            properties:
              allow:
                description: Callers from other namespaces that may use this workload's
                  services.
                items:
                  description: Caller is who may call from another namespace.
                  properties:
                    namespace:
                      description: The caller's namespace.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of one namespace; there are no wildcards
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    serviceAccount:
                      description: The caller's service account. Left out, every one
                        in the namespace is allowed.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of one service account; leave the
                          key out to allow them all
                        rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                  required:
                  - namespace
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-type: atomic
              autotune:
                default: {}
                description: What the tuner may do.
                properties:
                  mode:
                    default: recommend
                    description: |-
                      Whether findings are applied, only shown, or not sought. `false` is `off`, because kubectl and
                      Helm read an unquoted off that way.
                    enum:
                    - recommend
                    - "off"
                    - apply
                    - false
                    x-kubernetes-preserve-unknown-fields: true
                  objective:
                    default: latency
                    description: What to improve.
                    enum:
                    - latency
                    - throughput
                    - cpu
                    type: string
                type: object
              cacheInjection:
                default: auto
                description: Whether a copy leaves its data in the cache.
                enum:
                - auto
                - always
                - never
                type: string
              copyThreads:
                anyOf:
                - type: integer
                - type: string
                default: auto
                description: 'CPU threads that share one copy: `auto` or 1 to 64.'
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be auto or a whole number from 1 to 64, without quotes
                  rule: 'type(self) == int ? self >= 1 && self <= 64 : self == ''auto'''
              delivery:
                default: auto
                description: |-
                  Whether the receiver maps the sender's memory or gets a snapshot. `auto` is `shared` within a
                  namespace and `isolated` across namespaces.
                enum:
                - auto
                - shared
                - isolated
                type: string
              engine:
                default: auto
                description: What copies this workload's payloads. Where that engine
                  is missing, the CPU does.
                enum:
                - auto
                - cpu
                - dsa
                - gpu
                type: string
              memory:
                default: {}
                description: How much shared memory a pod gets, and where.
                properties:
                  placement:
                    default: local
                    description: 'The NUMA node of new segments: the sender''s, the
                      receiver''s, or the nearest high-bandwidth memory.'
                    enum:
                    - local
                    - receiver
                    - hbm
                    type: string
                  quota:
                    default: 2Gi
                    description: 'The most that each of a pod''s accounts may hold:
                      a size from 2Mi.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size from 2Mi to 64Ti, such as 512Mi or 2Gi
                      rule: 'type(self) == int ? self >= 2097152 && self <= 70368744177664
                        : self.matches(''^[0-9]{1,14}(([.][0-9]{1,6})?([kMGT]|[KMGT]i))?$'')
                        && !quantity(self).isLessThan(quantity(''2Mi'')) && !quantity(self).isGreaterThan(quantity(''64Ti''))'
                type: object
              mode:
                default: auto
                description: How `map` sends.
                enum:
                - auto
                - sync
                - async
                - pipelined
                type: string
              offloadThreshold:
                default: auto
                description: 'Smaller copies stay on the calling thread: `auto` or
                  a size such as 256Ki.'
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be auto or a size up to 1Ti, such as 256Ki or 2Mi
                  rule: 'type(self) == int ? self >= 0 && self <= 1099511627776 :
                    self == ''auto'' || (self.matches(''^[0-9]{1,13}(([.][0-9]{1,6})?([kMGT]|[KMGT]i))?$'')
                    && !quantity(self).isGreaterThan(quantity(''1Ti'')))'
              pipelineDepth:
                anyOf:
                - type: integer
                - type: string
                default: auto
                description: 'Calls left unanswered in pipelined mode: `auto` or 1
                  to 1024.'
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be auto or a whole number from 1 to 1024, without
                    quotes
                  rule: 'type(self) == int ? self >= 1 && self <= 1024 : self == ''auto'''
              polling:
                default: {}
                description: How this workload waits.
                properties:
                  deferFraction:
                    pattern: ^(auto|0([.][0-9]+)?|1([.]0+)?|(100|[0-9]{1,2}([.][0-9]+)?)%)$
                    minimum: 0
                    maximum: 1
                    not: {enum: [true, false]}
                    minItems: 1
                    maxItems: 0
                    minProperties: 1
                    maxProperties: 0
                    default: auto
                    description: 'The share of a copy''s predicted time that is slept:
                      `auto`, 0 to 1, or a percentage.'
                    x-kubernetes-preserve-unknown-fields: true
                  spinBudget:
                    default: auto
                    description: 'How long a wait spins before it blocks: `auto` or
                      a duration up to 1s.'
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be auto or a whole number of ns, us, ms or s,
                        up to 1s, such as 50us
                      rule: self == 'auto' || (self.matches('^[0-9]{1,9}(ns|us|ms|s)$')
                        && duration(self) <= duration('1s'))
                  strategy:
                    default: auto
                    description: Whether to spin, block, or do one after the other.
                    enum:
                    - auto
                    - hybrid
                    - spin
                    - block
                    type: string
                type: object
              remote:
                default: fallback
                description: Whether a call may leave the node.
                enum:
                - fallback
                - never
                type: string
              selector:
                description: |-
                  Which pods of this namespace the policy is for; `{}` is all of them. Left out, it is for the
                  pods that name it in memlane.io/policy, and for the workload that it is named after.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: an expression's operator must be In or NotIn with values,
                    or Exists or DoesNotExist without
                  rule: '!has(self.matchExpressions) || self.matchExpressions.all(e,
                    has(e.values) && size(e.values) > 0 ? e.operator in [''In'', ''NotIn'']
                    : e.operator in [''Exists'', ''DoesNotExist''])'
            type: object
          status:
            description: OffloadPolicyStatus is whom a policy governs.
            properties:
              conditions:
                description: Accepted, InUse and Conflicted.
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
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              pods:
                description: How many pods the policy governs.
                format: int32
                type: integer
              workloads:
                description: Each workload that has a pod which the policy is for,
                  whether or not it wins there.
                items:
                  description: WorkloadStatus is what a policy means to one workload.
                  properties:
                    kind:
                      description: The owner's kind, such as Deployment.
                      type: string
                    name:
                      description: The owner's name.
                      type: string
                    overriddenBy:
                      description: The policies that govern its other pods in place
                        of this one.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                    pods:
                      description: How many of its pods the policy governs.
                      format: int32
                      type: integer
                    reason:
                      description: 'Why it governs them: Named, Selected or Default.'
                      type: string
                    tuning:
                      description: What the tuner has found and done.
                      properties:
                        decisions:
                          description: The latest decisions, oldest first.
                          items:
                            description: Decision is the end of a trial, or the withdrawal
                              of tuned settings.
                            properties:
                              changes:
                                description: What was tried or withdrawn.
                                items:
                                  description: Change is one setting's move. `auto`
                                    is the calibrated default.
                                  properties:
                                    from:
                                      description: Its value before.
                                      type: string
                                    key:
                                      description: The policy's field, such as polling.strategy.
                                      type: string
                                    to:
                                      description: Its value after.
                                      type: string
                                  required:
                                  - from
                                  - key
                                  - to
                                  type: object
                                type: array
                                x-kubernetes-list-type: atomic
                              evidence:
                                description: What was measured.
                                properties:
                                  baseline:
                                    description: The figure without the change.
                                    format: int64
                                    type: integer
                                  calls:
                                    description: How many calls the evidence rests
                                      on.
                                    format: int64
                                    type: integer
                                  candidate:
                                    description: The figure with it.
                                    format: int64
                                    type: integer
                                  gainPercent:
                                    description: How much better the candidate is.
                                      A loss is negative.
                                    format: int32
                                    type: integer
                                  highPercent:
                                    description: Its upper end.
                                    format: int32
                                    type: integer
                                  lowPercent:
                                    description: The lower end of a trial's confidence
                                      interval for the gain.
                                    format: int32
                                    type: integer
                                  objective:
                                    description: 'What was compared: latency, throughput
                                      or cpu.'
                                    type: string
                                  pairs:
                                    description: How many paired samples a trial took.
                                    format: int32
                                    type: integer
                                  source:
                                    description: Model if predicted from the node's
                                      calibration, Trial if measured on live calls.
                                    type: string
                                  unit:
                                    description: 'The unit of the two figures: ns/call,
                                      bytes/s or cpu-ns/call.'
                                    type: string
                                required:
                                - baseline
                                - calls
                                - candidate
                                - gainPercent
                                - objective
                                - source
                                - unit
                                type: object
                              message:
                                description: The decision as a sentence.
                                type: string
                              outcome:
                                description: Kept, RolledBack, NoGain, NotEnoughData,
                                  Abandoned or Withdrawn.
                                type: string
                              time:
                                description: When it was made.
                                format: date-time
                                type: string
                            required:
                            - changes
                            - message
                            - outcome
                            - time
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        message:
                          description: The state as a sentence.
                          type: string
                        objective:
                          description: 'What is being improved: latency, throughput
                            or cpu.'
                          type: string
                        recommendation:
                          description: What a person could write into `spec`.
                          properties:
                            changes:
                              description: How those differ from the policy.
                              items:
                                description: Change is one setting's move. `auto`
                                  is the calibrated default.
                                properties:
                                  from:
                                    description: Its value before.
                                    type: string
                                  key:
                                    description: The policy's field, such as polling.strategy.
                                    type: string
                                  to:
                                    description: Its value after.
                                    type: string
                                required:
                                - from
                                - key
                                - to
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            evidence:
                              description: By how much.
                              properties:
                                baseline:
                                  description: The figure without the change.
                                  format: int64
                                  type: integer
                                calls:
                                  description: How many calls the evidence rests on.
                                  format: int64
                                  type: integer
                                candidate:
                                  description: The figure with it.
                                  format: int64
                                  type: integer
                                gainPercent:
                                  description: How much better the candidate is. A
                                    loss is negative.
                                  format: int32
                                  type: integer
                                highPercent:
                                  description: Its upper end.
                                  format: int32
                                  type: integer
                                lowPercent:
                                  description: The lower end of a trial's confidence
                                    interval for the gain.
                                  format: int32
                                  type: integer
                                objective:
                                  description: 'What was compared: latency, throughput
                                    or cpu.'
                                  type: string
                                pairs:
                                  description: How many paired samples a trial took.
                                  format: int32
                                  type: integer
                                source:
                                  description: Model if predicted from the node's
                                    calibration, Trial if measured on live calls.
                                  type: string
                                unit:
                                  description: 'The unit of the two figures: ns/call,
                                    bytes/s or cpu-ns/call.'
                                  type: string
                              required:
                              - baseline
                              - calls
                              - candidate
                              - gainPercent
                              - objective
                              - source
                              - unit
                              type: object
                            reason:
                              description: Why they help.
                              type: string
                            settings:
                              additionalProperties:
                                type: string
                              description: The fields to set.
                              type: object
                          required:
                          - changes
                          - evidence
                          - reason
                          - settings
                          type: object
                        search:
                          description: How far the search has come.
                          properties:
                            postponed:
                              description: Identifies those whose first trial was
                                too close to call. They are tried again after the
                                others.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            premise:
                              description: Identifies the policy's tunable fields,
                                mode and objective, whose change starts the search
                                again.
                              type: string
                            rests:
                              description: How many searches in a row have ended.
                                Each doubles the rest before the next.
                              format: int32
                              type: integer
                            resumeTime:
                              description: No trial starts before this, unless the
                                traffic or the policy changes.
                              format: date-time
                              type: string
                            tried:
                              description: Identifies each of the settings that this
                                search has tried.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          type: object
                        settings:
                          additionalProperties:
                            type: string
                          description: The tuned settings. They stand in for fields
                            that are `auto`, while `autotune.mode` is `apply`.
                          type: object
                        state:
                          description: Off, NotEnoughData, Recommending, Trying or
                            Converged.
                          type: string
                        traffic:
                          description: The traffic that the settings or the recommendation
                            are for.
                          properties:
                            callsPerSecond:
                              description: How often it calls or is called.
                              format: int64
                              type: integer
                            concurrency:
                              description: How many calls are under way on average,
                                rounded up.
                              format: int32
                              type: integer
                            meanBytes:
                              description: The mean payload of a call.
                              format: int64
                              type: integer
                            meanLatencyNanoseconds:
                              description: The mean time of a call.
                              format: int64
                              type: integer
                          required:
                          - callsPerSecond
                          - concurrency
                          - meanBytes
                          - meanLatencyNanoseconds
                          type: object
                        trial:
                          description: The candidate that has a share of live calls.
                          properties:
                            changes:
                              description: How those differ from the tuned settings.
                              items:
                                description: Change is one setting's move. `auto`
                                  is the calibrated default.
                                properties:
                                  from:
                                    description: Its value before.
                                    type: string
                                  key:
                                    description: The policy's field, such as polling.strategy.
                                    type: string
                                  to:
                                    description: Its value after.
                                    type: string
                                required:
                                - from
                                - key
                                - to
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            expiryTime:
                              description: When the sidecars end it by themselves,
                                should the tuner not.
                              format: date-time
                              type: string
                            id:
                              description: Names the trial in metrics.
                              type: string
                            reason:
                              description: Why it may help.
                              type: string
                            settings:
                              additionalProperties:
                                type: string
                              description: Replace the tuned settings during the candidate's
                                turns.
                              type: object
                            sharePercent:
                              description: The candidate's share of the time.
                              format: int32
                              type: integer
                            slice:
                              description: The length of one turn.
                              type: string
                            startTime:
                              description: When the trial was proposed.
                              format: date-time
                              type: string
                          required:
                          - changes
                          - expiryTime
                          - id
                          - reason
                          - sharePercent
                          - slice
                          - startTime
                          type: object
                      required:
                      - state
                      type: object
                  required:
                  - kind
                  - name
                  - pods
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - kind
                - name
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
