{{- $labels := include "carrel.labels" (list . "gateway") }}
{{- $gateway := .Values.gateway }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-gateway
  labels: {{ $labels }}
spec:
  replicas: {{ int $gateway.replicas }}
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        carrel-vm.github.io/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "7701"
    spec:
      serviceAccountName: {{ .Release.Name }}-gateway
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      securityContext: {{ include "carrel.user" . | nindent 8 }}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ $labels }}}}
      containers:
        - name: carrel
          image: {{ include "carrel.image" . }}
          args: [gateway, --config, /etc/carrel/config/gateway.yaml]
          ports:
            - {name: api, containerPort: 7700}
            - {name: probes, containerPort: 7701}
          startupProbe: {httpGet: {port: probes, path: /healthz}, timeoutSeconds: 5, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {port: probes, path: /readyz}, timeoutSeconds: 5, periodSeconds: 2}
          livenessProbe: {httpGet: {port: probes, path: /healthz}, timeoutSeconds: 5}
          # The Service takes a moment to stop sending it clients.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          resources: {{ toJson $gateway.resources }}
          securityContext: {{ include "carrel.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/carrel/config, readOnly: true}
            - {name: keys, mountPath: /etc/carrel/keys, readOnly: true}
            {{- if $gateway.tlsSecret }}
            - {name: tls, mountPath: /etc/carrel/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        {{- with $gateway.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
        # A gateway gets neither the fleet's secret nor the administrator's token.
        - name: keys
          secret:
            secretName: {{ include "carrel.secret" . | quote }}
            defaultMode: 0440
            items:
              {{- range list "ca.crt" "gateway.crt" "gateway.key" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{ $labels }}
spec:
  type: {{ $gateway.serviceType }}
  selector: {{ $labels }}
  ports: [{name: api, port: 7700, targetPort: api}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ $labels }}}
