"""sbatch's options. As in getopt, a name that ends in `=` takes a value."""

SHORT = {
    "A": "account",
    "a": "array",
    "B": "extra-node-info",
    "b": "begin",
    "C": "constraint",
    "c": "cpus-per-task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "F": "nodefile",
    "G": "gpus",
    "H": "hold",
    "i": "input",
    "J": "job-name",
    "k": "no-kill",
    "L": "licenses",
    "M": "clusters",
    "m": "distribution",
    "N": "nodes",
    "n": "ntasks",
    "O": "overcommit",
    "o": "output",
    "p": "partition",
    "Q": "quiet",
    "q": "qos",
    "S": "core-spec",
    "s": "oversubscribe",
    "t": "time",
    "v": "verbose",
    "W": "wait",
    "w": "nodelist",
    "x": "exclude",
}
ALIASES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "cluster": "clusters"}
# These may have a value after `=`, which changes nothing here.
OPTIONAL_VALUE = "exclusive get-user-env nice no-kill oom-kill-step propagate requeue resv-ports"

READ = """job-name= nodes= ntasks= ntasks-per-node= ntasks-per-gpu= cpus-per-task= cpus-per-gpu=
    mincpus= gres= gpus= gpus-per-node= gpus-per-task= constraint= mem= mem-per-cpu= mem-per-gpu=
    time= partition= account= array= dependency= begin= hold export= chdir= container-image="""
# What these ask for is so here anyway, or concerns only what sbatch prints.
HARMLESS = "requeue wait-all-nodes= parsable quiet verbose ignore-pbs open-mode= comment="

# Each group of options, with what the submitter is told.
IGNORED = {
    "output= error=": "Output goes to the pods' logs: read it with `gangline logs`.",
    "mail-type= mail-user=": "No mail is sent.",
    "qos= priority= nice": "To set a priority, give --priority with a PriorityClass.",
    "exclusive": "The job gets what it asks for, and other jobs may use the rest of its nodes.",
    "no-requeue": "A job that is evicted waits in line again, and its script starts from the top.",
    "signal=": "No warning is sent. At its time limit the job gets SIGTERM, and later SIGKILL.",
    "time-min=": "The job waits until it can have its whole time limit.",
    "exclude=": "The job may run on any node that fits it.",
    "reservation=": "A job uses its queue's reservations without naming them.",
    "switches= contiguous segment=": "To keep the pods close together, give --topology.",
    "wait": "To wait for the job to end, give --wait before the script.",
    "export-file= get-user-env": "To pass a variable to the job, give -e NAME.",
    "container-mounts=": "To mount a folder, give --volume.",
    "no-kill": "If one of its pods fails, the job fails. --retries starts it again.",
    """acctg-freq= batch= clusters= cluster-constraint= consolidate-segments container-name=
    container-workdir= container-writable no-container-mount-home core-spec= cores-per-socket=
    cpu-freq= delay-boot= distribution= extra= extra-node-info= gpu-bind= gpu-freq= gres-flags=
    hint= kill-on-invalid-dep= mcs-label= mem-bind= mem-update= network= ntasks-per-core=
    ntasks-per-socket= oom-kill-step overcommit oversubscribe prefer= profile= propagate reboot
    resv-ports sockets-per-node= spread-job spread-segments stepmgr thread-spec= threads-per-core=
    tmp= tres-bind= use-min-nodes wckey=""": "Gangline has no such setting.",
}
# Ignoring one of these would run another job than the one that was meant.
REFUSED = {
    "nodelist= nodefile=": "to choose nodes, give --node-selector before the script",
    "test-only": "give --dry-run before the script",
    "wrap=": "put the command in the script",
    "input=": "redirect the input in the script",
    "deadline=": "a job has a time limit, and no date by which it must end",
    "gpus-per-socket= tres-per-task=": "use --gpus-per-node or --gpus-per-task",
    "container= container-id= runtime=": "give --image before the script",
    "uid= gid=": "the image decides which user runs the script",
    "licenses= resources= bb= bbf=": "Gangline does not manage licenses or burst buffers",
}

LONG = " ".join([READ, HARMLESS, *IGNORED, *REFUSED, *(f"{each}=" for each in ALIASES)]).split()


def names_in(group: str) -> list[str]:
    return group.replace("=", "").split()
