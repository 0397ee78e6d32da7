{{- if and (include "gangline.isOn" (.Values.flowSchema).enabled) (not (include "gangline.isShadow" .)) }}
# Kubernetes does this only for the leases of the service accounts in kube-system.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: gangline-lease}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: gangline, namespace: {{ .Release.Namespace | quote }} }
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ .Release.Namespace | quote }}]
          verbs: [get, create, update]
{{- end }}
