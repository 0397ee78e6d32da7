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
                  description: The parent queue, whose limits also apply to this one.
                  type: string
                weight:
                  description: The queue's fair share, relative to the weights of its sibling queues.
                  type: integer
                  format: int32
                  minimum: 1
                priority:
                  description: Among sibling queues, the higher priority goes first, regardless of fair share.
                  type: integer
                  format: int32
                guarantee:
                  description: The resources that the queue can always get, by evicting other queues' jobs if necessary.
                  type: object
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                cap:
                  description: The most of each resource that the queue may use.
                  type: object
                  additionalProperties: *quantity
                borrowingLimit:
                  description: The most that the queue may use beyond its guarantee.
                  type: object
                  additionalProperties: *quantity
                lendingLimit:
                  description: The most of this queue's unused guarantee that other queues may borrow.
                  type: object
                  additionalProperties: *quantity
                gpuModels:
                  description: The guarantee, cap, borrowingLimit and lendingLimit for each GPU model, in GPUs. Keys are values of the node label nvidia.com/gpu.product.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      guarantee: *quantity
                      cap: *quantity
                      borrowingLimit: *quantity
                      lendingLimit: *quantity
                namespaces:
                  description: The namespaces that may submit jobs. With neither this nor namespaceSelector, anyone may.
                  type: array
                  items: {type: string}
                namespaceSelector:
                  description: Selects namespaces that may submit jobs, in addition to those listed in namespaces.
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
                  description: Which jobs may start ahead of a blocked job. Backfill allows those that do not delay it, Greedy any that fit, and Strict none that could use its nodes. Learned is Backfill with the jobs that are predicted to be short first.
                  type: string
                  enum: [Backfill, Learned, Greedy, Strict]
                state:
                  description: Open starts jobs. Hold starts no new jobs. Drain also stops the running ones.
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
                  description: Whether the queue's jobs may be evicted, unless a job sets this itself.
                  type: boolean
                movable:
                  description: Whether the queue's jobs may be restarted on other nodes to make room, unless a job sets this itself.
                  type: boolean
                perUser:
                  description: Limits for each user, across this queue and its descendants.
                  type: object
                  properties:
                    cap:
                      type: object
                      additionalProperties: *quantity
                    maxRunningJobs: {type: integer, format: int32, minimum: 0}
                    budget: &budget
                      description: The GPU-hours that may be used in each week or month, in UTC.
                      type: object
                      required: [gpuHours, period]
                      properties:
                        gpuHours: {type: number, minimum: 0}
                        period: {type: string, enum: [Week, Month]}
                        whenSpent:
                          description: What new jobs do once the budget is spent. With Wait they wait for the next period. With Preemptible they run on idle GPUs, and are evicted first.
                          type: string
                          enum: [Wait, Preemptible]
                budget: *budget
                maxPriority:
                  description: Jobs with a higher priority than this do not start.
                  type: integer
                  format: int32
                protection:
                  description: When a job that is marked as not preemptible is safe from eviction. Any means always, WithinGuarantee while the queue is within its guarantee, and None never.
                  type: string
                  enum: [Any, WithinGuarantee, None]
                reservations:
                  description: GPUs that are kept for this queue between two times.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    required: [start, end, gpus]
                    properties:
                      start: {type: string, format: date-time}
                      end: {type: string, format: date-time}
                      gpus: {type: integer, format: int32, minimum: 1}
                      gpuModel: {type: string}
                idle:
                  description: What to do with a job whose GPUs have been idle for `after`.
                  type: object
                  required: [after]
                  properties:
                    after: *duration
                    action: {type: string, enum: [Report, Evict], default: Report}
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
                budgets:
                  description: The use of each budget. The entry with no user is the queue's own budget.
                  type: array
                  items:
                    type: object
                    properties:
                      user: {type: string}
                      gpuHoursUsed: {type: number}
                      renews: {type: string}
                reservations:
                  type: array
                  items:
                    type: object
                    properties:
                      start: {type: string}
                      end: {type: string}
                      nodes: {type: array, items: {type: string}}
                      problem: {type: string}
