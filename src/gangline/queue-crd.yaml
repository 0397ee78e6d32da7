apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.gangline.dev
spec:
  group: gangline.dev
  scope: Cluster
  names: {kind: Queue, singular: queue, plural: queues, shortNames: [gq]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: State, type: string, jsonPath: .spec.state}
        - {name: Running, type: integer, jsonPath: .status.runningJobs}
        - {name: Waiting, type: integer, jsonPath: .status.waitingJobs}
        - {name: GPUs-used, type: string, jsonPath: .status.used.nvidia\.com/gpu}
        - {name: GPUs-borrowed, type: string, jsonPath: .status.borrowed.nvidia\.com/gpu}
        - {name: GPUs-waiting, type: string, jsonPath: .status.waiting.nvidia\.com/gpu}
        - {name: Problem, type: string, jsonPath: .status.problem}
      schema:
        openAPIV3Schema:
          description: A share of the cluster. Jobs name it in the label gangline.dev/queue.
          type: object
          properties:
            spec:
              type: object
              default: {}
              properties:
                parent:
                  description: The queue above this one, whose limits bind it too.
                  type: string
                weight:
                  description: Its fair share, relative to its siblings'.
                  type: integer
                  format: int32
                  minimum: 1
                priority:
                  description: Among siblings, the higher goes first whatever the shares.
                  type: integer
                  format: int32
                guarantee:
                  description: What it may take back from other queues by eviction.
                  type: object
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                cap:
                  description: The most that it may use.
                  type: object
                  additionalProperties: *quantity
                borrowingLimit:
                  description: The most that it may use beyond its guarantee.
                  type: object
                  additionalProperties: *quantity
                lendingLimit:
                  description: The most of its guarantee that others may use while it is idle.
                  type: object
                  additionalProperties: *quantity
                gpuModels:
                  description: The same four bounds in GPUs, by the node label nvidia.com/gpu.product.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      guarantee: *quantity
                      cap: *quantity
                      borrowingLimit: *quantity
                      lendingLimit: *quantity
                namespaces:
                  description: Who may submit. With neither this nor namespaceSelector, anyone may.
                  type: array
                  items: {type: string}
                namespaceSelector:
                  description: Namespaces that may submit, besides those that are named.
                  type: object
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                maxRunningJobs:
                  type: integer
                  format: int32
                  minimum: 0
                order:
                  description: What may pass a job that is blocked.
                  type: string
                  enum: [Backfill, Greedy, Strict]
                state:
                  description: Hold starts nothing. Drain also stops what runs.
                  type: string
                  enum: [Open, Hold, Drain]
                  default: Open
                defaultTimeLimit: &duration
                  description: A duration such as 90s, 2h or 1h30m.
                  type: string
                  pattern: ^([0-9]+(\.[0-9]+)?(d|h|m|s|ms))+$
                maxTimeLimit: *duration
                minRunTime: *duration
                preemptible:
                  description: For the jobs that do not say.
                  type: boolean
            status:
              type: object
              properties:
                used: &amounts
                  type: object
                  additionalProperties: {type: string}
                borrowed: *amounts
                waiting: *amounts
                gpuModels:
                  type: object
                  additionalProperties: *amounts
                runningJobs: {type: integer}
                waitingJobs: {type: integer}
                problem: {type: string}
