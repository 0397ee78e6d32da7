{{- if .Values.fakeGpus.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: gangline-fake-gpus, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gangline-fake-gpus}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gangline-fake-gpus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gangline-fake-gpus}
subjects:
  - {kind: ServiceAccount, name: gangline-fake-gpus, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gangline-fake-gpus, namespace: {{ .Release.Namespace | quote }} }
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gangline-fake-gpus}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gangline-fake-gpus}
    spec:
      serviceAccountName: gangline-fake-gpus
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: plugin
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [sandbox, device-plugin, "--gpus={{ .Values.fakeGpus.gpus }}", "--model={{ .Values.fakeGpus.model }}"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName} }
          # The kubelet's folder is root's.
          securityContext: {runAsUser: 0, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]} }
          volumeMounts:
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
            - {name: tools, mountPath: /var/lib/gangline-fake-gpus}
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins} }
        - {name: tools, hostPath: {path: /var/lib/gangline-fake-gpus, type: DirectoryOrCreate} }
{{- end }}
