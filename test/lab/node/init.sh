# The first process of a lab node, in namespaces of its own. Killing it is a power cut.
# Arguments: the folder that is the node's disk, its name, and its cgroup mounts.
set -eu
disk=$1 name=$2 cgroup_mounts=$3

# Cut off from the host's mounts already; shared from here on, as kubelet and containerd need.
mount --make-rshared /
mount -t tmpfs tmpfs /run
mkdir -p "$disk/lib" "$disk/log"
mount --bind "$disk/lib" /var/lib
mount --bind "$disk/log" /var/log
echo "$name" > /proc/sys/kernel/hostname

# A /sys that shows the node's own interfaces and cgroups. Read-only, as module settings are the host's.
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
echo "$cgroup_mounts" | while read -r type options path; do
  mkdir -p "$path"
  # Options of version 2 apply to the whole machine.
  if [ "$type" = cgroup2 ]; then options=rw; fi
  mount -t "$type" -o "$options" cgroup "$path"
done

# Kubelet changes these machine-wide settings unless they have its values, so it is shown plain files.
pretend() {
  echo "$2" > "/run/sysctl-${1##*/}"
  mount --bind "/run/sysctl-${1##*/}" "/proc/sys/$1"
}
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/keys/root_maxbytes 25000000
# By this kubelet knows that it was rebooted.
pretend kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"

mkfifo /run/never
exec 4<> /run/never
echo booted
# Waits for ever. Meanwhile bash reaps the orphans that it inherits.
read -r _ <&4
