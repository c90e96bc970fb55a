# docs/operate/fleet.md explains what is behind these.

image:
  # Required: where you have pushed what make image wrote.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

bucket:
  # Both are required. The bucket must exist, and its store must have conditional writes.
  endpoint: ""
  name: ""
  region: ""
  prefix: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, the nodes use their service account's role.
  credentialsSecret: ""

# Any of the server's settings, as in docs/reference/configuration.md, such as public_url, pool or limits.
config: {}

# How long a node may be silent before it counts as down. It pauses its own sessions after half of that.
leaseSeconds: 40

# A Secret with secret, token, ca.crt, node.crt, node.key, gateway.crt and gateway.key. Without one the chart makes it, once.
# It is required wherever the chart is rendered without access to the cluster, as by Argo CD.
existingSecret: ""
# Lets helm template print a Secret with new keys, for kubectl create.
newKeys: false

node:
  nodeSelector:
    carrel-vm.github.io/kvm: "true"
  tolerations: []
  serviceAccountAnnotations: {}
  # A Secret whose files appear in /etc/carrel/files, for settings such as a webhook's secret_file or a ca_file.
  filesSecret: ""
  stateDir: /var/lib/carrel
  kvm:
    # The resource by which a device plugin gives out /dev/kvm. If it is empty, the pod is privileged instead.
    resource: devices.kubevirt.io/kvm
    # The group that may open the device on your hosts, unless all may.
    group: null
  seccomp:
    # Gives each host a profile that is the usual default, and also allows userfaultfd and pidfd_getfd. Snapshots are quicker with those.
    install: false
    # The kubelet's --root-dir, in which it looks for profiles.
    kubeletDir: /var/lib/kubelet
  # Lets nodes build root file systems from Debian's packages, which needs a setuid program and no seccomp filter on the pod.
  buildRoots: false
  # The UDP port of each host on which viewers get WebRTC. With 0 they get pictures through the gateways.
  webrtcPort: 7700
  # Time for a node's sessions to move as its pod ends.
  drainSeconds: 900
  # A pod that uses more memory than it requests is among the first to be evicted, so request what its sessions will take.
  # With a memory limit, the node admits only the sessions that fit in it.
  resources:
    requests: {cpu: 1, memory: 2Gi}
  priorityClassName: ""
  # Without this there is a node on each selected host. With it there are as many as the sessions need, and a cluster autoscaler can add hosts for them.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 20
    # How full the nodes are to be. An adapter must serve carrel_fleet_demand_nodes as an external metric.
    targetLoad: 700m

gateway:
  replicas: 2
  serviceType: ClusterIP
  # A kubernetes.io/tls Secret for clients. Without one they get a certificate of the fleet's own authority.
  tlsSecret: ""
  # Serves plain HTTP, for use behind a proxy that has TLS.
  plaintext: false
  resources:
    requests: {cpu: 100m, memory: 128Mi}

networkPolicy:
  enabled: true
  # Who may reach the gateways, as a NetworkPolicy's peers. Empty is anyone.
  clients: []

monitoring:
  # Adds a ServiceMonitor and alerts, which need the Prometheus Operator, and a dashboard for Grafana.
  enabled: false
  # The labels by which your Prometheus picks them, such as release: kube-prometheus-stack.
  labels: {}
