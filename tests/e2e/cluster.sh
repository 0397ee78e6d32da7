#!/usr/bin/env bash
# Runs a command beside a Kubernetes cluster with two real kubelets, and then removes it all.
# The cluster has namespaces and cgroups of its own, so it neither sees nor changes this machine's.
set -euo pipefail

SELF=$(realpath "$0")
BRIDGE=10.77.0.1
# What a kubelet would otherwise set for the whole machine.
SETTINGS="vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000"

# Prints each hierarchy's folder, its controllers, and our place in it.
hierarchies() {
    while IFS=: read -r _ controllers place; do
        local folder=${controllers#name=}
        [ -d "/sys/fs/cgroup/${folder:=unified}" ] && echo "$folder ${controllers:--} $place"
    done </proc/self/cgroup
    true
}

join_cgroups() {
    local folder place group file
    while read -r folder _ place; do
        group=/sys/fs/cgroup/$folder$place/$1
        mkdir "$group"
        echo "$group" >>"$RUN/cgroups-$1"
        for file in cpuset.cpus cpuset.mems; do
            [ "$folder" != cpuset ] || cat "$group/../$file" >"$group/$file"
        done
        echo $$ >"$group/cgroup.procs"
    done <<<"$(hierarchies)"
}

isolate() {
    local known folder controllers setting
    known=$(hierarchies)
    mount --make-rprivate /
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r folder controllers _; do
        mkdir "/sys/fs/cgroup/$folder"
        case $controllers in
        -) mount -t cgroup2 cgroup2 "/sys/fs/cgroup/$folder" ;;
        name=*) mount -t cgroup -o "none,$controllers" cgroup "/sys/fs/cgroup/$folder" ;;
        *) mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$folder" ;;
        esac
    done <<<"$known"
    mount -t tmpfs tmpfs /run
    ip link set lo up
    echo 1 >/proc/sys/net/ipv4/ip_forward
    for folder in vm kernel fs; do
        mount --bind -o ro "/proc/sys/$folder" "/proc/sys/$folder"
    done
    for setting in $SETTINGS; do
        echo "${setting#*=}" >"/run/$(basename "${setting%=*}")"
        mount --bind "/run/$(basename "${setting%=*}")" "/proc/sys/${setting%=*}"
    done
}

start() { "$@" >"$RUN/logs/${NODE:-}${NODE:+-}$1.log" 2>&1 & }

await() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "gave up on: $*" >&2 && exit 1; }
        sleep 0.2
    done
}

node() {
    NODE=n$1
    isolate
    hostname "$NODE"
    mkdir "$NODE/lib" "$NODE/log"
    mount --bind "$NODE/lib" /var/lib
    mount --bind "$NODE/log" /var/log
    mount --make-rshared /
    touch "$NODE/isolated"
    await ip link show eth0
    ip address add "10.77.0.1$1/24" dev eth0
    ip link set eth0 up
    ip route add default via $BRIDGE
    start containerd --config "$NODE/containerd.toml"
    await ctr --connect-timeout 1s version
    for image in images/*; do ctr -n k8s.io images import "$image"; done
    start kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip "10.77.0.1$1"
    wait
}

control_plane() {
    start etcd --data-dir /run/etcd
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $BRIDGE \
        --secure-port 443 --tls-cert-file server.crt --tls-private-key-file server.key \
        --client-ca-file ca.crt --token-auth-file tokens.csv --authorization-mode RBAC \
        --service-account-key-file tokens.key --service-account-signing-key-file tokens.key \
        --service-account-issuer https://kubernetes.default.svc --feature-gates WatchList=false \
        --service-cluster-ip-range 10.96.0.0/24 --enable-aggregator-routing \
        --kubelet-preferred-address-types InternalIP
    await kubectl get --raw /readyz
    start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
        --root-ca-file ca.crt --service-account-private-key-file tokens.key \
        --flex-volume-plugin-dir /run/volume-plugins
    start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
    start coredns -conf Corefile
}

cluster() {
    local project=$PWD number
    cd "$RUN"
    isolate
    ip link add bridge0 type bridge
    ip address add $BRIDGE/24 dev bridge0
    ip address add 10.96.0.1/32 dev bridge0 # No other Service's address is routed.
    ip link set bridge0 up
    echo "nameserver $BRIDGE" >resolv.conf
    mount --bind resolv.conf /etc/resolv.conf
    control_plane
    for number in 1 2; do
        "$SELF" --join "n$number" unshare --mount --net --uts --cgroup "$SELF" --node $number \
            >"logs/n$number.log" 2>&1 &
        await test -e "n$number/isolated"
        ip link add "veth$number" type veth peer name eth0 netns $!
        ip link set "veth$number" master bridge0 up
        ip route add "10.78.$number.0/24" via "10.77.0.1$number"
    done
    await kubectl wait --for=condition=Ready node/n1 node/n2 --timeout=2s
    await kubectl get serviceaccount default
    cd "$project"
    "$@"
}

clean_up() {
    local status=$? group
    [ -z "${INSIDE:-}" ] || { kill -KILL "$INSIDE" 2>/dev/null && wait "$INSIDE"; } || true
    for group in $(cat "$RUN"/cgroups-gangline-* 2>/dev/null); do
        await find "$group" -depth -type d -exec rmdir {} +
    done
    if ((status)); then
        rm -rf "$RUN"/n?/lib
        echo "The logs are in $RUN." >&2
    else
        rm -rf "$RUN"
    fi
}

case ${1:-} in
--join) join_cgroups "$2"; shift 2; exec "$@" ;;
--node) node "$2" ;;
--cluster) shift; cluster "$@" ;;
*)
    if [ "$(id -u)" != 0 ] || [ ! -d /sys/fs/cgroup/memory ]; then
        echo "Real kubelets need root, on a Debian machine with cgroup v1." >&2
        exit 1
    fi
    export RUN && RUN=$(mktemp -d -t gangline-e2e-XXXXXX)
    trap clean_up EXIT
    mkdir "$RUN/logs"
    .venv/bin/python -m tests.e2e.prepare "$RUN"
    source "$RUN/path"
    unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
    export KUBECONFIG=$RUN/kubeconfig KUBECACHEDIR=$RUN/kubectl XDG_CONFIG_HOME=$RUN
    "$SELF" --join "gangline-$$" unshare --mount --net --pid --uts --ipc --cgroup --fork --kill-child \
        --mount-proc "$SELF" --cluster "$@" &
    INSIDE=$!
    wait $INSIDE
    ;;
esac
