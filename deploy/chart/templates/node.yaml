{{- $labels := include "carrel.labels" (list . "node") }}
{{- $node := .Values.node }}
apiVersion: apps/v1
kind: {{ ternary "Deployment" "DaemonSet" $node.autoscaling.enabled }}
metadata:
  name: {{ .Release.Name }}-node
  labels: {{ $labels }}
spec:
  selector: {matchLabels: {{ $labels }}}
  # A host has one state folder, so the old pod goes before the new one comes.
  {{ ternary "strategy" "updateStrategy" $node.autoscaling.enabled }}: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  template:
    metadata:
      labels: {{ $labels }}
      annotations: {carrel-vm.github.io/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}}
    spec:
      serviceAccountName: {{ .Release.Name }}-node
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson $node.nodeSelector }}
      tolerations: {{ toJson $node.tolerations }}
      {{- if $node.autoscaling.enabled }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {{ $labels }}}}
      {{- end }}
      {{- with $node.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ int $node.drainSeconds }}
      securityContext:
        {{- include "carrel.user" . | nindent 8 }}
        {{- with $node.kvm.group }}
        supplementalGroups: [{{ int . }}]
        {{- end }}
      initContainers:
        # The kubelet makes a host's folder as root.
        - name: own-state
          image: {{ include "carrel.image" . }}
          command: [chown, "10001:10001", /var/lib/carrel]
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts: [{name: state, mountPath: /var/lib/carrel}]
        {{- if $node.seccomp.install }}
        - name: add-seccomp
          image: {{ include "carrel.image" . }}
          command: [cp, /usr/share/carrel/seccomp.json, /seccomp/{{ .Release.Namespace }}.json]
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            {{- include "carrel.confined" . | nindent 12 }}
          volumeMounts: [{name: seccomp, mountPath: /seccomp}]
        {{- end }}
        - name: add-images
          image: {{ include "carrel.image" . }}
          command: [/usr/lib/carrel/add-images]
          securityContext: {{ include "carrel.confined" . | nindent 12 }}
          volumeMounts: [{name: state, mountPath: /var/lib/carrel}]
      containers:
        - name: carrel
          image: {{ include "carrel.image" . }}
          args: [serve, --config, /etc/carrel/config/node.yaml, --node, $(NODE_NAME), --node-ip, $(POD_IP), --webrtc-ip, {{ dig "webrtc" "public_address" "$(HOST_IP)" .Values.config | quote }}]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          {{- with .Values.bucket.credentialsSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            - {name: fleet, containerPort: 7701}
            {{- with int $node.webrtcPort }}
            - {name: webrtc, protocol: UDP, containerPort: {{ . }}, hostPort: {{ . }}}
            {{- end }}
          # No probe depends on the API server or the bucket: a restart would end the sessions that a node has kept through their outage.
          startupProbe: {httpGet: {scheme: HTTPS, port: fleet, path: /healthz}, timeoutSeconds: 5, periodSeconds: 2, failureThreshold: 450}
          readinessProbe: {httpGet: {scheme: HTTPS, port: fleet, path: /healthz}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {scheme: HTTPS, port: fleet, path: /healthz}, timeoutSeconds: 10, periodSeconds: 20, failureThreshold: 6}
          {{- $device := ternary (dict "limits" (dict $node.kvm.resource 1)) dict (ne $node.kvm.resource "") }}
          resources: {{ merge $device $node.resources | toJson }}
          securityContext:
            {{- if not $node.kvm.resource }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else if $node.buildRoots }}
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [SETUID, SETGID, DAC_OVERRIDE, SYS_ADMIN]}
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            {{- else }}
            {{- include "carrel.confined" . | nindent 12 }}
            {{- if $node.seccomp.install }}
            seccompProfile: {type: Localhost, localhostProfile: carrel/{{ .Release.Namespace }}.json}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/carrel}
            - {name: config, mountPath: /etc/carrel/config, readOnly: true}
            - {name: keys, mountPath: /etc/carrel/keys, readOnly: true}
            {{- if $node.filesSecret }}
            - {name: files, mountPath: /etc/carrel/files, readOnly: true}
            {{- end }}
            - {name: scratch, mountPath: /tmp}
            - {name: scratch, mountPath: /var/tmp}
      volumes:
        - {name: state, hostPath: {path: {{ quote $node.stateDir }}, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        - {name: scratch, emptyDir: {}}
        {{- if $node.seccomp.install }}
        - {name: seccomp, hostPath: {path: {{ printf "%s/seccomp/carrel" $node.seccomp.kubeletDir | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with $node.filesSecret }}
        - {name: files, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
        - name: keys
          secret:
            secretName: {{ include "carrel.secret" . | quote }}
            defaultMode: 0440
            items:
              {{- range list "secret" "token" "ca.crt" "node.crt" "node.key" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
{{- if $node.autoscaling.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-node
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ $labels }}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .Release.Name }}-node
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-node}
  minReplicas: {{ int $node.autoscaling.minReplicas }}
  maxReplicas: {{ int $node.autoscaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric: {name: carrel_fleet_demand_nodes}
        target: {type: AverageValue, averageValue: {{ quote $node.autoscaling.targetLoad }}}
  behavior:
    scaleDown: {policies: [{type: Pods, value: 1, periodSeconds: 300}]}
{{- end }}
