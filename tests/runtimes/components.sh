# shellcheck shell=bash disable=SC2154
# The components that `machine start` knows. They pull nothing, and listen only inside the lab.

readonly address=192.0.2.1 image=localhost/workload:1 cluster_range=10.244.0.0/16,fd00:244::/56

await() { # COMMAND...
  local deadline=$((SECONDS + 120))
  until "$@" &> /dev/null; do
    ((SECONDS < deadline)) || die "timed out: $* $("$@" 2>&1)"
    sleep 0.1
  done
}

daemon() { # PROGRAM [ARGUMENT...]
  setsid --fork "$@" < /dev/null &> "${1##*/}.log"
}

# An image of busybox and a web page, which doubles as the sandbox image.
pack_workload() {
  [ ! -e workload.tar ] || return 0
  copy_busybox workload sh sleep timeout ip httpd wget
  install -D -m 644 <(echo hello) workload/www/index.html
  tar -C workload -cf layer.tar .
  jq -n --arg arch "$(dpkg --print-architecture)" --arg sum "$(sha256sum < layer.tar | cut -d ' ' -f 1)" '{
    os: "linux", architecture: $arch, rootfs: {type: "layers", diff_ids: ["sha256:" + $sum]},
    config: {Env: ["PATH=/bin"], Cmd: ["sleep", "86400"]}}' > image.json
  jq -n --arg tag $image '[{Config: "image.json", Layers: ["layer.tar"], RepoTags: [$tag]}]' > manifest.json
  tar -cf workload.tar manifest.json image.json layer.tar
}

start_containerd() { # [IMAGE ARCHIVE...]
  local archive
  cat > containerd.toml << END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$image"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d"}
END
  daemon containerd --config containerd.toml
  pack_workload
  await ctr version
  ctr images import workload.tar
  for archive in workload.tar "$@"; do ctr --namespace k8s.io images import "$archive"; done
}

start_podman() {
  cat > containers.conf << END
containers = {default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"], apparmor_profile = "unconfined"}
engine = {runtime = "runc", cgroup_manager = "cgroupfs", events_logger = "none"}
network = {network_backend = "cni", cni_plugin_dirs = ["/opt/cni/bin"], network_config_dir = "/etc/cni/net.d"}
END
  pack_workload
  podman load --quiet --input workload.tar
}

start_control_plane() {
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  DISABLED_ADMISSION='' daemon "$root/scripts/kubernetes" serve cluster $address
  await test -e "$KUBECONFIG"
  daemon kube-scheduler "${common[@]}"
  daemon kube-controller-manager "${common[@]}" --root-ca-file cluster/ca.crt \
    --allocate-node-cidrs --cluster-cidr $cluster_range \
    --controllers daemonset,endpointslice,garbagecollector,nodeipam,nodelifecycle,root-ca-cert-publisher,serviceaccount
  await kubectl get serviceaccount default
  # Pods find the API server through this Service, whose endpoints the server was told not to keep.
  kubectl create -f - << END
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kubernetes, labels: {kubernetes.io/service-name: kubernetes}}
addressType: IPv4
ports: [{name: https, port: 6443}]
endpoints: [{addresses: [$address]}]
END
}

start_kubelet() {
  mkdir -p manifests
  cat > kubelet.yaml << END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: $PWD/manifests
volumePluginDir: /var/lib/kubelet/plugins-exec
authentication: {x509: {clientCAFile: $PWD/cluster/ca.crt}}
clusterDNS: [10.96.0.10]
nodeStatusUpdateFrequency: 1s
# The host's resources and settings are not this kubelet's to manage.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: "0%"}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
protectKernelDefaults: true
END
  daemon kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip $address,2001:db8:1::1 \
    --oom-score-adj "$(< /proc/self/oom_score_adj)"
  await kubectl get node node1
}

start_kube_proxy() { # iptables | nftables
  # The size of the connection tracking table is the host's to choose.
  daemon kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode "$1" --cluster-cidr $cluster_range \
    --conntrack-max-per-core 0 --oom-score-adj "$(< /proc/self/oom_score_adj)"
  await curl --silent --fail http://127.0.0.1:10256/livez
}
