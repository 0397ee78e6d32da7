"""Tells a script's submitter which of its commands would behave otherwise than in Slurm."""

import re

from gangline.client.sbatch.script import Script
from gangline.errors import InputError

# Where a word would be run as a command.
_RUN = r"(?:^|[;&|(`]|\b(?:then|do|else|exec|time)\s)\s*"
_SRUN_WITH = r"\bsrun(?: +-\S+(?: +[^-\s]\S*)?)*? +"
_VARYING = r"(?:\$\$|(?:\$\(|`) *(?:shuf|uuidgen|date|python3?|comm)\b)"
_OF_ANY_JOB = {
    rf"{_RUN}(?:module|ml) +\w": "`module` does nothing here. The image must have the software.",
    rf"{_RUN}(?:sbatch|salloc|squeue|scancel|sacct|sstat|sinfo|sbcast)\b": (
        "This Slurm command does not exist in the pod."
    ),
    rf"{_RUN}scontrol +(?!show +hostnames?\b)": "Only `scontrol show hostnames` works here.",
    rf"{_RUN}/\S+/(?:srun|scontrol)\b": "Call srun and scontrol by name, without their folder.",
    r"\bsrun\b.*[^&>]&$": (
        "Steps in the background all start at once, and each sees all of its pod's GPUs."
    ),
    rf"{_SRUN_WITH}--container": "srun starts no container. Its tasks run in the job's image.",
}
_OF_SEVERAL_PODS = {
    rf"{_SRUN_WITH}(?:-[Nn] *1\b|--(?:nodes|ntasks)[= ]1\b|-w|--nodelist)(?!.* hostname\b)": (
        "A step on only some nodes runs in the first pods, or in those that -w names. "
        "The other pods go on without waiting for it, and do not see its output."
    ),
    r"\$\{?RANDOM\b": "$RANDOM is one fixed number in this script, so that its pods agree.",
    rf"(?i:(?<![a-z])port|rdzv.id)\w*[= ].*{_VARYING}": (
        "Each pod works this value out by itself, and they may not agree. Use a fixed one."
    ),
}
_MPI = re.compile(rf"{_RUN}(?:mpirun|mpiexec)\b")
_SRUN_MPI = re.compile(rf"{_SRUN_WITH}--mpi[= ](?!none)")
_LONGEST_COMMAND = 2000


def note_differences(script: Script, pods: int, *, has_code: bool) -> None:
    """Add to the script's notes. Raises InputError for a command that cannot work."""
    commands = [(line, text[:_LONGEST_COMMAND]) for line, text in script.commands()]
    for line, text in commands:
        if _SRUN_MPI.search(text) or (pods > 1 and _MPI.search(text)):
            raise InputError(
                f"{script.path}:{line}: srun and the pods of a script cannot connect MPI ranks; "
                "use mpirun on one node, or submit an MPIJob"
            )
    for pattern, note in (_OF_ANY_JOB | (_OF_SEVERAL_PODS if pods > 1 else {})).items():
        if found := [line for line, text in commands if re.search(pattern, text)]:
            script.note(found[0], note)
    if pods > 1:
        script.notes.append(
            f"The script runs in each of the {pods} pods, and srun starts that pod's tasks. "
            f"Commands outside srun therefore run {pods} times."
        )
    files = "" if has_code else "files (--code, --volume) and "
    script.notes.append(
        f"Unlike in Slurm, the job gets your {files}variables (-e) only if you ask."
    )
