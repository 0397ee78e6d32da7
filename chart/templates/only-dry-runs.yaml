{{- $makesPods := include "gangline.runsVolcanoJobs" . }}
{{- if and (include "gangline.isOn" (.Values.admission).dryRun) (not $makesPods) (not (include "gangline.isShadow" .)) }}
# A dry run takes the right to create pods. This keeps Gangline from making real ones with it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gangline-only-dry-runs}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: by-gangline
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gangline'
  validations:
    - expression: request.dryRun || request.namespace == '{{ .Release.Namespace }}'
      message: Gangline makes pods only in its own namespace, unless its chart has volcanoJobs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gangline-only-dry-runs}
spec: {policyName: gangline-only-dry-runs, validationActions: [Deny]}
{{- end }}
