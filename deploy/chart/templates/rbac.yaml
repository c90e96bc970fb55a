{{- /* A node that is stopping stores its sessions, which takes these rights. An uninstall would remove them at once. */}}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false" }}
{{- range $role := list "node" "gateway" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  {{- if eq $role "node" }}
  annotations: {{ merge (dict) $kept $.Values.node.serviceAccountAnnotations | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  {{- if eq $role "node" }}
  annotations: {{ toJson $kept }}
  {{- end }}
rules:
  {{- if eq $role "node" }}
  - {apiGroups: [carrel-vm.github.io], resources: [sessions, records], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [carrel-vm.github.io], resources: [snapshots], verbs: [get, list, create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  {{- else }}
  - {apiGroups: [carrel-vm.github.io], resources: [sessions], verbs: [get, list, watch]}
  - {apiGroups: [carrel-vm.github.io], resources: [snapshots], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  {{- if eq $role "node" }}
  annotations: {{ toJson $kept }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Name }}-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-{{ $role }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
