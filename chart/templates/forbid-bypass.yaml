{{- if and .Values.forbidBypass.enabled (not (include "gangline.isShadow" .)) }}
{{- $names := .Values.config.schedulerNames | default (list "gangline") }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gangline-forbid-bypass}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    namespaceSelector:
      matchExpressions:
        # Gangline's own namespace has the keepers and the placeholders, which ask for GPUs.
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ toJson (append .Values.forbidBypass.exemptNamespaces .Release.Namespace) }}
        {{- with .Values.config.onlyNamespaces }}
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }} }
        {{- end }}
  {{- if include "gangline.isOn" .Values.forbidBypass.exemptDaemonSets }}
  # Anyone can name a DaemonSet as a pod's owner. The controller's user differs between clusters,
  # so it is known by a right that the roles `edit` and `admin` lack.
  matchConditions:
    - name: not-by-the-daemon-set-controller
      expression: >-
        !(object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')
        && authorizer.group('apps').resource('daemonsets').subresource('status').check('update').allowed())
  {{- end }}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([])
        + object.spec.?ephemeralContainers.orValue([])
    - name: usesGpus
      expression: >-
        has(object.spec.resourceClaims)
        || variables.containers.exists(c, c.?resources.?limits.orValue({}).exists(
        name, name.startsWith('nvidia.com/') || name.startsWith('volcano.sh/vgpu')))
  validations:
    - expression: >-
        request.operation != 'CREATE' || !variables.usesGpus
        || (object.spec.schedulerName in {{ toJson $names }} && !has(object.spec.nodeName))
      message: "a pod with GPUs needs schedulerName: {{ first $names }}, and no nodeName"
    - expression: >-
        variables.containers.all(c, c.?env.orValue([]).all(e, e.name != 'NVIDIA_VISIBLE_DEVICES'
        || (!has(e.valueFrom) && e.?value.orValue('') in ['', 'none', 'void'])
        || e.?valueFrom.?fieldRef.?fieldPath.orValue('') == "metadata.annotations['gangline.dev/devices']"))
      message: ask for GPUs as a resource, and not by NVIDIA_VISIBLE_DEVICES
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gangline-forbid-bypass}
spec: {policyName: gangline-forbid-bypass, validationActions: [Deny]}
{{- end }}
