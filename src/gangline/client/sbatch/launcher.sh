# Runs a batch script in one pod, with any POSIX shell.
# The arguments are the text of commands.sh, the script's text, and the script's own arguments.

folder=$(mktemp -d 2>/dev/null || mktemp -d /dev/shm/sbatch.XXXXXX) && mkdir "$folder/bin" || exit
printf '%s\n' "$1" >"$folder/bin/srun"
printf '%s' "$2" >"$folder/script"
shift 2
chmod +x "$folder/bin/srun" "$folder/script"
for name in scontrol module ml; do ln -s srun "$folder/bin/$name"; done
export PATH="$folder/bin:$PATH"

export SLURM_NODEID=0 SLURM_LOCALID=0 SLURM_SUBMIT_DIR="$PWD"
if [ -n "$SLURM_ARRAY_JOB_ID" ]; then
    export SLURM_ARRAY_TASK_ID="$GANGLINE_TASK"
    SLURM_JOB_ID=$((SLURM_ARRAY_JOB_ID + ${JOB_COMPLETION_INDEX:-0}))
fi
export SLURM_JOBID="$SLURM_JOB_ID" SLURM_CPUS_ON_NODE="${SLURM_CPUS_ON_NODE:-$(nproc)}"
export SLURM_JOB_CPUS_PER_NODE="$SLURM_CPUS_ON_NODE"

# bash reads this file after a login shell's profile, which may have reset PATH.
cat >"$folder/bashrc" <<END
${BASH_ENV:+[ ! -r '$BASH_ENV' ] || . '$BASH_ENV'}
case :\$PATH: in *':$folder/bin:'*) ;; *) PATH='$folder/bin':\$PATH ;; esac
END
export BASH_ENV="$folder/bashrc"

nodes=$(uname -n) job=
if [ "$SLURM_NNODES" -gt 1 ]; then
    # Pods reach each other as JOB-INDEX.JOB, through the job's Service.
    job=${PET_MASTER_ADDR#*.} nodes=$PET_MASTER_ADDR index=1
    while [ "$index" -lt "$SLURM_NNODES" ]; do
        nodes=$nodes,$job-$index.$job index=$((index + 1))
    done
    SLURM_NODEID=${JOB_COMPLETION_INDEX:-$PET_NODE_RANK}
    SLURM_JOB_CPUS_PER_NODE="$SLURM_CPUS_ON_NODE(x$SLURM_NNODES)"
    # Slurm runs the script once, on the first node, and scripts choose the rendezvous from that
    # node's name and from RANDOM. Every pod must come to the same choice.
    ln -s srun "$folder/bin/hostname"
    export HOSTNAME="$PET_MASTER_ADDR"
    number=$((10000 + SLURM_JOB_ID % 20000))
    echo "[ -n \"\${SLURM_STEP_ID-}\" ] || { unset RANDOM; RANDOM=$number; }" >>"$BASH_ENV"
fi
export SLURM_JOB_NODELIST="$nodes" SLURM_NODELIST="$nodes" SLURMD_NODENAME="${nodes%%,*}"
# A Slurm node's name always resolves, and a pod's only some time after it starts. Until then,
# torchrun in the first pod cannot tell that it is the one to host the rendezvous.
[ "$(uname -n)" != "$job-$SLURM_NODEID" ] || hostname -i >/dev/null 2>&1
export SLURM_PROCID=$((SLURM_NODEID * ${SLURM_TASKS_PER_NODE%%[!0-9]*}))

cd "${GANGLINE_CHDIR:-.}" || exit
read -r first <"$folder/script"
first=${first#??}
first=${first# }
if ! command -v "${first%% *}" >/dev/null; then
    echo "$0: its first line asks for ${first%% *}, which the image does not have" >&2
    exit 127
fi

# Kubernetes signals only this process, and kills the others when it ends. Like Slurm, pass the
# signal to all of them, and give them time to save their work: they all hold the pipe open.
mkfifo "$folder/alive" && exec 9<>"$folder/alive" 8<"$folder/alive"
[ $$ = 1 ] && group=0 || group=-$$
stopped=
trap 'trap "" TERM; stopped=1; kill -s TERM -- "$group"' TERM
"$folder/script" "$@" 8<&- &
exec 9>&-
wait $!
status=$?
[ -z "$stopped" ] || read -r _ <&8
exit "$status"
