# Starts a cluster of one host, as root in an emulated machine. Its programs are in /opt/kube, and $1 is the token of
# its administrator.
set -eu
cd /opt/kube
PATH=$PWD:$PATH
address=$(ip -4 -o route get 192.0.2.1 | sed 's/.* src \([^ ]*\).*/\1/')
start() { setsid "$@" >"/var/log/$1.log" 2>&1 </dev/null & }
await() { until "$@" >/dev/null 2>&1; do sleep 3; done; }

# The device is as Debian and Ubuntu have it.
modprobe -a kvm_amd br_netfilter
chown root:36 /dev/kvm
chmod 660 /dev/kvm
mount --make-rshared /
sysctl -q net.ipv4.ip_forward=1

echo "$1,admin,admin,system:masters" >tokens.csv
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
cat >kubeconfig <<EOF
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
 clusters: [{name: c, cluster: {server: "https://localhost:6443", certificate-authority: $PWD/certs/apiserver.crt}}],
 users: [{name: c, user: {token: $1}}]}
EOF
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<EOF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
 {"type": "bridge", "bridge": "pods", "isGateway": true, "ipMasq": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "172.30.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
 {"type": "portmap", "capabilities": {"portMappings": true}}]}
EOF
cat >containerd.toml <<EOF
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.test/pause:1"
cni.bin_dir = "/usr/lib/cni"
EOF
# The periods are long, since under emulation the usual ones leave the CPU no time for anything else.
cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
address: 127.0.0.1
runtimeRequestTimeout: 10m
nodeLeaseDurationSeconds: 600
nodeStatusUpdateFrequency: 30s
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
EOF

start containerd --config containerd.toml
await ctr version
ctr --namespace k8s.io images import --no-unpack images.tar
rm images.tar
ctr --namespace k8s.io images mount registry.test/pause:1 /mnt
umount /mnt

start etcd --data-dir etcd-data --unsafe-no-fsync --log-level error
await curl -fs http://127.0.0.1:2379/health
# A compaction has it list every resource anew, which can take this CPU longer than a request may usually wait.
start kube-apiserver --etcd-compaction-interval 0 --request-timeout 10m \
	--etcd-servers http://127.0.0.1:2379 --advertise-address "$address" --cert-dir certs \
	--token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged --enable-priority-and-fairness=false \
	--service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
	--service-account-issuer https://kubernetes.test --service-cluster-ip-range 172.31.0.0/24
await curl -fsk -H "Authorization: Bearer $1" https://localhost:6443/readyz
alone=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
start kube-controller-manager "${alone[@]}" --root-ca-file certs/apiserver.crt --controllers \
	daemonset,deployment,replicaset,endpointslice,serviceaccount,root-ca-cert-publisher,garbagecollector,nodelifecycle \
	--node-monitor-grace-period 30m
start kube-scheduler "${alone[@]}"
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --hostname-override localhost --housekeeping-interval 5m \
	--node-labels carrel-vm.github.io/kvm=true
await test -S /var/lib/kubelet/device-plugins/kubelet.sock
start kube-proxy --kubeconfig kubeconfig --hostname-override localhost --proxy-mode nftables --conntrack-max-per-core 0 \
	--cluster-cidr 172.30.0.0/24
start deviceplugin
