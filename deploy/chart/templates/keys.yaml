{{- if not .Values.existingSecret }}
{{- /* With access to a cluster, even a list of nothing has fields. */}}
{{- if not (or .Values.newKeys (lookup "v1" "Secret" .Release.Namespace "")) }}
{{- fail (print "rendered without access to the cluster, the chart cannot see the fleet's keys, and new ones would make all its data unreadable; "
  "set existingSecret=" (include "carrel.secret" .) ". For a new fleet, first make that Secret, once: "
  "helm template with these values and --set newKeys=true --show-only templates/keys.yaml | kubectl create -f -") }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "carrel.secret" . }}
  namespace: {{ .Release.Namespace | quote }}
  # Nothing that the fleet has stored opens without it.
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
{{- if .Values.newKeys }}
# A later rendering cannot replace it.
immutable: true
{{- end }}
{{- with lookup "v1" "Secret" .Release.Namespace (include "carrel.secret" .) }}
data: {{ toJson .data }}
{{- else }}
{{- $days := 3650 }}
{{- $ca := genCA "Carrel fleet" $days }}
{{- $node := genSignedCert "node" nil (list "node.carrel") $days $ca }}
{{- $gateway := genSignedCert "gateway" (list "127.0.0.1") (concat (list "gateway.carrel" "localhost") (include "carrel.hosts" . | fromJsonArray)) $days $ca }}
data:
  secret: {{ randAlphaNum 48 | b64enc }}
  token: {{ printf "carrel_%s" (randAlphaNum 48) | b64enc }}
  ca.crt: {{ b64enc $ca.Cert }}
  node.crt: {{ b64enc $node.Cert }}
  node.key: {{ b64enc $node.Key }}
  gateway.crt: {{ b64enc $gateway.Cert }}
  gateway.key: {{ b64enc $gateway.Key }}
{{- end }}
{{- end }}
