#!/bin/sh
# Stands in for srun, scontrol, hostname and module, by the name under which it is called.
# Every pod runs the whole script, so each call does only its own pod's part.

set -f

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints each host of a list such as a,b[1-3,07] on a line of its own.
hosts_in() {
    rest=$1,
    while [ -n "$rest" ]; do
        host=${rest%%,*}
        case $host in
        *\[*)
            prefix=${rest%%\[*} rest=${rest#*\[}
            ranges=${rest%%\]*} rest=${rest#*\]}
            for range in $(echo "$ranges" | tr , ' '); do
                low=${range%-*}
                for number in $(seq "$low" "${range#*-}"); do
                    printf "%s%0${#low}d%s\n" "$prefix" "$number" "${rest%%,*}"
                done
            done
            ;;
        ?*) echo "$host" ;;
        esac
        rest=${rest#*,}
    done
}

# Answers as `hostname` would on the host $1. A pod's name resolves only once the pod has started.
describe() {
    case $2 in
    -i | -I | --ip-address | --all-ip-addresses)
        for _ in $(seq 600); do
            address=$(getent hosts "$1") && echo "${address%% *}" && return
            [ $? != 127 ] || break
            sleep 1
        done
        fail "cannot find the address of $1"
        ;;
    *) echo "$1" ;;
    esac
}

case ${0##*/} in
module | ml)
    echo "${0##*/} $*: skipped, since the job's software comes from its image" >&2
    exit 0
    ;;
hostname)
    describe "$SLURMD_NODENAME" "$1"
    exit
    ;;
scontrol)
    case "$1 $2" in
    "show hostname" | "show hostnames") hosts_in "${3:-$SLURM_JOB_NODELIST}" ;;
    *) fail "only 'scontrol show hostnames' works here" ;;
    esac
    exit
    ;;
esac

nodes= tasks= each= chosen= skipped=0 gpus=$SLURM_GPUS_PER_TASK stop_all=$SLURM_KILL_BAD_EXIT
while [ "${1#-}" != "$1" ]; do
    word=$1 value=
    shift
    case $word in
    --) break ;;
    --*=*) value=${word#*=} word=${word%%=*} ;;
    --kill-on-bad-exit | --label | --unbuffered | --overlap | --exact | --exclusive | --whole) ;;
    --verbose | --quiet | --pty | --overcommit | --oversubscribe | --preserve-env | --no-*) ;;
    --multi-prog | --container-writable | --container-remap-root | --resv-ports | --propagate) ;;
    --* | -[AcCdDeGiJmnNopqrtTwWx])
        [ $# != 0 ] || fail "$word needs a value"
        value=$1
        shift
        ;;
    -[AcCdDeGiJKmnNopqrtTwWx]*) value=${word#??} word=${word%"$value"} ;;
    -??*)
        # Several letters share one dash.
        value=${word#??}
        set -- "${word%"$value"}" "-$value" "$@"
        continue
        ;;
    esac
    case $word in
    -N | --nodes) nodes=${value%%-*} ;;
    -n | --ntasks) tasks=$value ;;
    --ntasks-per-node | --tasks-per-node) each=$value ;;
    -w | --nodelist) chosen=$value ;;
    -r | --relative) skipped=$value ;;
    --gpus-per-task) gpus=${value##*:} ;;
    -c | --cpus-per-task) export SLURM_CPUS_PER_TASK="$value" ;;
    -K | --kill-on-bad-exit) stop_all=${value:-1} ;;
    -D | --chdir) cd "$value" || exit ;;
    --export)
        for pair in $(echo "$value" | tr , ' '); do
            case $pair in *=*) export "${pair?}" ;; esac
        done
        ;;
    --mpi) [ "$value" = none ] || fail "MPI ranks cannot be connected here; use an MPIJob" ;;
    --multi-prog | --het-group | -x | --exclude | -i | --input) fail "$word is not supported" ;;
    -o | --output | -e | --error) echo "srun: $word is ignored; output goes to the log" >&2 ;;
    esac
done
[ $# != 0 ] || fail "no command was given"
case $nodes$tasks$each$skipped$gpus in *[!0-9]*) fail "a count is not a whole number" ;; esac
if [ "$nodes" = 0 ] || [ "$tasks" = 0 ] || [ "$each" = 0 ]; then fail "a count is 0"; fi

# The step's hosts, and this pod's place among them.
all=$(hosts_in "$SLURM_JOB_NODELIST")
own=$(echo "$all" | sed -n "$((SLURM_NODEID + 1))p")
hosts=$(hosts_in "${chosen:-$SLURM_JOB_NODELIST}" | sed -n "$((skipped + 1)),\$p")
for host in ${chosen:+$hosts}; do
    echo "$all" | grep -qxF "$host" || fail "$host is not one of the job's nodes"
done
most=$(($(echo "$hosts" | wc -w)))
[ -n "$nodes" ] || [ -z "$tasks" ] || nodes=$(((tasks + ${each:-1} - 1) / ${each:-1}))
[ "${nodes:=$most}" -le "$most" ] || nodes=$most
[ "$nodes" != 0 ] || fail "the job has too few nodes for this step"
hosts=$(echo "$hosts" | head -n "$nodes")
place=$(echo "$hosts" | grep -nxF "$own")

# Scripts ask one node for its address in this way, and every pod needs the answer.
if [ "$1" = hostname ] && [ "$nodes" -lt "$SLURM_NNODES" ]; then
    for host in $hosts; do describe "$host" "$2"; done
    exit
fi
[ -n "$place" ] || exit 0

# Tasks are numbered in blocks, and the first nodes take one more if they do not divide evenly.
place=$((${place%%:*} - 1))
: "${tasks:=$((nodes * ${each:-${SLURM_TASKS_PER_NODE%%[!0-9]*}}))}"
count=$((tasks / nodes + (place < tasks % nodes)))
first=$((tasks / nodes * place + (place < tasks % nodes ? place : tasks % nodes)))
list=$(echo $hosts | tr ' ' ,)
export SLURM_NTASKS="$tasks" SLURM_NPROCS="$tasks" SLURM_STEP_NUM_TASKS="$tasks"
export SLURM_NNODES="$nodes" SLURM_STEP_NUM_NODES="$nodes" SLURM_STEP_NODELIST="$list"
export SLURM_NODEID="$place" SLURM_STEP_ID=0 SLURM_STEPID=0
export SLURM_LAUNCH_NODE_IPADDR="${SLURM_JOB_NODELIST%%,*}" SLURMD_NODENAME="$own" HOSTNAME="$own"
[ -z "$each" ] || export SLURM_NTASKS_PER_NODE="$each"
cards=${CUDA_VISIBLE_DEVICES:-$SLURM_JOB_GPUS}

# Becomes the task with the number $1 on this node.
run_task() {
    export SLURM_LOCALID="$1" SLURM_PROCID=$((first + $1))
    if [ "${gpus:-0}" != 0 ]; then
        CUDA_VISIBLE_DEVICES=$(echo "$cards," | cut -d, -f "$(($1 * gpus + 1))-$((($1 + 1) * gpus))")
        export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES%,}"
        [ -n "$CUDA_VISIBLE_DEVICES" ] || fail "the pod has too few GPUs for $count tasks"
    fi
    shift
    exec "$@"
}

[ "$count" != 1 ] || run_task 0 "$@"
running=
for number in $(seq 0 $((count - 1))); do
    run_task "$number" "$@" &
    running="$running $!"
done

# As in Slurm, the step's status is the highest of its tasks'.
trap 'kill $running 2>/dev/null' TERM
worst=0
while [ -n "$running" ]; do
    left=
    for task in $running; do
        if [ "${stop_all:-0}" != 0 ] && kill -0 "$task" 2>/dev/null; then
            left="$left $task"
            continue
        fi
        wait "$task"
        status=$?
        [ "$status" -le "$worst" ] || worst=$status
    done
    running=$left
    if [ -n "$running" ]; then
        [ "$worst" = 0 ] || kill $running 2>/dev/null
        sleep 1
    fi
done
exit "$worst"
