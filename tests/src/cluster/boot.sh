#!/bin/sh
# Process 1 of a node, in namespaces of its own. Everything that it starts ends with it.
set -eu

# The arguments are the control groups to join, which then become the node's roots.
if [ $# -gt 0 ]; then
    for list; do echo $$ >"$list"; done
    exec unshare --cgroup sh "$0"
fi

# Mounts must reach the node's containers, but never the machine.
mount --make-rprivate /
for dir in /run /var/lib /var/log; do
    mount -t tmpfs -o mode=755 tmpfs $dir
done
hostname "$NODE_NAME"

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then version=2; else version=1; fi
mount -t sysfs sysfs /sys
if [ "$MOUNT_BPFFS" = true ]; then mount -t bpf bpf /sys/fs/bpf; fi
if [ $version = 2 ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # A group that hands controllers down may hold no process.
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    for controller in $(cat /sys/fs/cgroup/cgroup.controllers); do
        echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
    done
else
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    for controllers in $(cut -d: -f2 /proc/self/cgroup); do
        dir=/sys/fs/cgroup/${controllers#name=}
        mkdir "$dir"
        case $controllers in
        name=*) mount -t cgroup -o "none,$controllers" cgroup "$dir" ;;
        *) mount -t cgroup -o "$controllers" cgroup "$dir" ;;
        esac
    done
fi

# Kubelet sets these for the whole machine, unless it finds them set.
mask() {
    echo "$2" >"/run/${1##*/}"
    mount --bind "/run/${1##*/}" "/proc/sys/$1"
}
mask vm/overcommit_memory 1
mask vm/panic_on_oom 0
mask kernel/panic 10
mask kernel/panic_on_oops 1
mask kernel/keys/root_maxkeys 1000000
mask kernel/keys/root_maxbytes 25000000
mount --make-rshared /

containerd --config containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $!
    sleep 0.1
done
for image in "$IMAGES"/*; do
    ctr --namespace k8s.io images import "$image"
done
kube-proxy --config kube-proxy.json &
kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" --node-ip "$NODE_IP" &
wait $!
