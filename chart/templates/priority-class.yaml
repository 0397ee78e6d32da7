{{- if include "gangline.makesPriorityClass" . }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gangline
  # By these labels, the scheduler ignores the class where a PodGroup or a job's label names it.
  labels: {{ include "gangline.labels" . }}
description: For Gangline's own pods, which no job may preempt.
# The highest value outside the system's own classes.
value: 1000000000
# Otherwise kube-scheduler could break up a running gang to place one of these pods.
preemptionPolicy: Never
---
# Any pod may name any PriorityClass, and with this one a job would go ahead of every other.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gangline-priority-class}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: >-
        object.spec.?priorityClassName.orValue('') != 'gangline'
        || request.namespace == '{{ .Release.Namespace }}'
      message: the PriorityClass gangline is only for Gangline's own pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gangline-priority-class}
spec: {policyName: gangline-priority-class, validationActions: [Deny]}
{{- end }}
