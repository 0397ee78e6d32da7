"""What `gangline run` makes of a batch script, and what its pods then do in a real shell."""

import os
import signal
import subprocess

import pytest

from gangline.client import defaults
from gangline.client.manifest import bundle
from gangline.client.sbatch.job import spec_of
from gangline.client.sbatch.script import is_script, read_script
from gangline.dialects.fake.commands import implied_run
from gangline.errors import InputError
from tests.support.commands import eventually


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Makes the JobSpec of a script with these options. Its notes are left in `submit.notes`."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def submit(options="", body="true", *arguments, shell="/bin/bash", **flags):
        lines = [f"#!{shell}", *(f"#SBATCH {each}" for each in options.split(";")), body]
        (tmp_path / "job.sbatch").write_text("\n".join(lines) + "\n")
        script = read_script(tmp_path / "job.sbatch")
        spec = spec_of(script, arguments, {"image": "i"} | flags)
        submit.notes = "\n".join(script.notes).replace(f"{tmp_path}/", "")
        return spec

    return submit


@pytest.fixture(params=["sh", "bash"])
def start(request, tmp_path):
    """Starts one pod's command as the kubelet would, with dash or bash as the image's `sh`."""
    (programs := tmp_path / "bin").mkdir()
    (programs / "sh").symlink_to(f"/bin/{request.param}")
    for name, body in (
        ("getent", 'echo "$2" >> looked-up; echo "10.0.0.7   $2"'),
        ("uname", "echo j-$JOB_COMPLETION_INDEX"),
    ):
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    (tmp_path / ".profile").write_text(f"PATH={programs}:{os.defpath}\n")

    def start(spec, index=0):
        (container,) = bundle(spec, "ns", ()).job["spec"]["template"]["spec"]["containers"]
        variables = {each["name"]: each.get("value", str(index)) for each in container["env"]}
        variables |= {"PATH": f"{programs}:{os.defpath}", "JOB_COMPLETION_INDEX": str(index)}
        words = (word.replace("$$", "$") for word in container["command"])
        return subprocess.Popen(
            [word.replace("#!/bin/sh\nset -f", f"#!{programs}/sh\nset -f") for word in words],
            env=variables | {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    return start


def lines_of(pod, status=0):
    output = pod.communicate()[0]
    assert pod.returncode == status
    return output.splitlines()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("", {"pods": 1, "gpus": 0, "cpu": "1", "time": None}),
        ("-N2 -G 16 -t 90 -J 'My Run_2' # Why not?", {"pods": 2, "gpus": 8, "time": "1h30m"}),
        ("-J 'My Run_2';-p GPU_long,short -A lab", {"name": "my-run-2", "queue": "gpu-long"}),
        ("--gres=gpu:a100:2;--mem 64G", {"gpus": 2, "gpu_model": "a100", "memory": "65536Mi"}),
        ("--gres gpu;--mem=4000;--time=30:00", {"gpus": 1, "memory": "4000Mi", "time": "30m"}),
        ("--gres=gpu:2080ti;--time=2-12", {"gpus": 1, "gpu_model": "2080ti", "time": "60h"}),
        (
            "--gpus-per-node=4;-C 'a100|h100';-t 1-0:30",
            {"gpu_model": "a100,h100", "time": "24h30m"},
        ),
        ("-n 16 --ntasks-per-node=8 --gpus-per-task=1 -c 6", {"pods": 2, "gpus": 8, "cpu": "48"}),
        ("-c4 --mem-per-cpu=2gb", {"cpu": "4", "memory": "8192Mi"}),
        ("-G2 --cpus-per-gpu=3 --mem-per-gpu=1T", {"cpu": "6", "memory": "2097152Mi"}),
        ("--time=10;--time=UNLIMITED;--job=short", {"time": None, "name": "short"}),
        ("--array=1-9:2%2", {"array": "1-9:2%2"}),
        ("-d afterok:a:b,afternotok:c,d", {"after": ["a", "b"], "after_failure": ["c"]}),
        ("-d d", {"after_any": ["d"]}),
        ("--begin=now+2hours", {"begin": "now+2hours"}),
        ("--begin=now+1week -H", {"begin": "7d", "hold": True}),
        ("--begin=teatime", {"begin": "16:00"}),
        ("--begin=4:30PM", {"begin": "16:30:00"}),
        ("--begin=03/01/60", {"begin": "2060-03-01T00:00:00"}),
        ("--begin=2060-03-01T12:34", {"begin": "2060-03-01T12:34"}),
        ("--gres=gpu:a100_1g.10gb:2", {"mig": "1g.10gb", "gpus": 2, "gpu_model": None}),
    ],
)
def test_options_become_flags(submit, options, wanted):
    spec = submit(options)
    assert {name: getattr(spec, name) for name in wanted} == wanted


def test_the_image_may_be_named_as_for_pyxis(submit):
    assert (
        submit("--container-image='nvcr.io#nv/torch:1'", image=None).image == "nvcr.io/nv/torch:1"
    )


def test_flags_win_over_the_script_and_the_script_over_saved_defaults(submit):
    defaults.save({"pods": 8, "gpus": 8, "time": "1h", "queue": "saved", "memory": "1Gi"})
    options = "-N2 --gres=gpu:a100:4 -t 5 --ntasks-per-node=2 -d 123 --export=ALL,A=1,B=2"
    spec = submit(options, pods=3, gpu_model="H100", after=["x"], env=["B=3"])
    assert (spec.pods, spec.gpus, spec.time, spec.queue) == (3, 4, "5m", "saved")
    assert (spec.gpu_model, spec.after, spec.memory) == ("H100", ["x"], "1Gi")
    assert spec.env.items() >= {"A": "1", "B": "3", "SLURM_NTASKS": "6"}.items()


@pytest.mark.parametrize(
    ("options", "body", "words"),
    [
        ("--nodse=2", "true", ":2: option --nodse not recognized"),
        ("--time = 5", "true", "'5' is not an option"),
        ("-J 'open", "true", ":2: No closing quotation"),
        ("-N1;--time=12h", "true", ":3: --time: '12h' is not a time"),
        ("--nodes=$N", "true", "not a whole number"),
        ("-N2 -G3", "true", "3 cannot be divided evenly among 2 nodes"),
        ("--gres=gpu:1,nvme:1", "true", "only GPUs"),
        ("--mem=1G --mem-per-cpu=1G", "true", "keep one"),
        ("-N2 -a 0-3", "true", "ask for one node"),
        ("-w node7", "true", "--nodelist: this is not supported"),
        ("-C infiniband", "true", "no Slurm features"),
        ("hetjob", "true", "different sizes"),
        ("-d afterok:123", "true", "jobs have names here"),
        ("-d singleton", "true", "'singleton' is not supported"),
        ("-d afterok:a?afterok:b", "true", "any one of them"),
        ("--begin=soon", "true", "'soon' is not a time"),
        ("-N2", "cd x\nmpirun ./a.out", ":4: srun and the pods"),
        ("-n4", "srun -n 4 --mpi=pmix ./a.out", "MPIJob"),
        ("-N1", "# Nothing.", "no command"),
        pytest.param("-N1", "true\n" * 30_000, "over 100 kB", id="long"),
    ],
)
def test_what_cannot_work_is_refused_with_its_line(submit, options, body, words):
    with pytest.raises(InputError, match=words):
        submit(options, body)


@pytest.mark.parametrize(
    ("options", "body", "words"),
    [
        ("-o %j.out;-e %j.err", "true", ":2: --output, --error are ignored. Output goes"),
        ("--exclusive=user", "true", "--exclusive is ignored"),
        ("--mem=0", "true", "not all of a node's"),
        ("-N 2-4", "true", "the fewest of --nodes: 2"),
        ("-N1", "true\n#SBATCH -N2", ":4: As in Slurm, #SBATCH lines after the first command"),
        ("-N1", "true", "asks for no GPU"),
        ("-N1", "a \\\n b\nmodule load cuda", ":5: `module` does nothing"),
        ("-N1", "id=$(sbatch next.sh)", "does not exist in the pod"),
        ("-N1", "srun -n1 a &", "all start at once"),
        ("-N2", "true", "outside srun therefore run 2 times"),
        ("-N2", "srun --exact -N 1 prepare", "without waiting"),
        ("-N2", "export MASTER_PORT=$(shuf -i 2000-9000 -n 1)", "may not agree"),
    ],
)
def test_what_differs_from_slurm_is_said(submit, options, body, words):
    submit(options, body)
    assert words in submit.notes


def test_a_plain_script_gets_no_warning_about_its_lines(submit):
    submit("-N2 -G2", "export DAY=$(date)\nip=$(srun -N1 hostname -i)\nsrun torchrun x.py -n 1")
    assert "job.sbatch:" not in submit.notes


def test_a_script_is_known_by_its_name_or_its_lines(tmp_path):
    (tmp_path / "job.sh").write_bytes(b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -N2\r\ntrue\r\n")
    (tmp_path / "plain.sh").write_text("#!/bin/sh\n# SBATCH -N2\ntrue\n")
    words = ("absent.sbatch", tmp_path / "job.sh", tmp_path / "plain.sh", "python", "x" * 5000)
    assert [is_script(str(word)) for word in words] == [True, True, False, False, False]
    assert read_script(tmp_path / "job.sh").text == "#!/bin/sh\n#SBATCH -N2\ntrue\n"


def test_all_pods_agree_on_the_rendezvous(submit, start):
    body = """set -euo pipefail
    module load cuda
    nodes=( $(scontrol show hostnames $SLURM_JOB_NODELIST) )
    address=$(srun --nodes=1 --ntasks=1 -w "${nodes[0]}" hostname --ip-address)
    echo "${nodes[@]}" $address $(hostname) $HOSTNAME $SLURM_NNODES $SLURM_GPUS_ON_NODE "$@"
    echo $SLURM_JOB_ID $RANDOM | cat
    srun -ul --cpu-bind none sh -c 'echo $SLURM_PROCID of $SLURM_NTASKS on $(hostname)'
    srun -N1 -n1 echo once"""
    spec = submit("-J j -N2 --gres=gpu:8", body, "$(a b)", shell="/bin/bash -l")
    first, second = (lines_of(start(spec, index)) for index in range(2))
    assert first[0] == "j-0.j j-1.j 10.0.0.7 j-0.j j-0.j 2 8 $(a b)"
    assert first[:2] == second[:2]
    assert (first[2:], second[2:]) == (["0 of 2 on j-0.j", "once"], ["1 of 2 on j-1.j"])


def test_a_pod_looks_up_the_first_pod_and_keeps_its_images_bash_env(submit, start, tmp_path):
    (tmp_path / "bashrc").write_text("greeting=hello\n")
    body = "cat looked-up; echo $greeting"
    spec = submit("-J j -N2", body, env=[f"BASH_ENV={tmp_path}/bashrc"])
    assert lines_of(start(spec, 1)) == ["j-0.j", "hello"]


def test_a_fake_node_reads_how_a_script_ends(submit):
    spec = submit("-N2", "srun -l sleep 600\nexit 3")
    assert implied_run(spec.image, tuple(spec.command))[:2] == (600, 3)


def test_srun_starts_each_task_with_its_numbers_and_its_gpus(submit, start):
    task = "sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NTASKS $CUDA_VISIBLE_DEVICES'"
    body = f"srun {task} | sort; srun -n3 --gpus-per-task=1 {task}"
    spec = submit("-N2 --ntasks-per-node=2 --gpus-per-task=2", body, shell="/bin/sh")
    assert lines_of(start(spec, 1)) == ["2 0 4 0,1", "3 1 4 2,3", "2 0 3 0"]


def test_a_step_has_its_worst_tasks_status_and_can_stop_the_others(submit, start):
    body = """srun sh -c 'exit $((3 * SLURM_PROCID))'; echo $?
    srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 200; exec sleep 600'"""
    assert lines_of(start(submit("-n2", body)), 200) == ["3"]


def test_an_arrays_task_knows_its_number(submit, start):
    body = """echo $SLURM_ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} $((SLURM_JOB_ID - SLURM_ARRAY_JOB_ID))
    scontrol show hostnames 'a,b[08-10,12].x' | xargs; pwd"""
    output = lines_of(start(submit("--array=3-9:3 -D /usr", body), 1))
    assert output == ["6 3 3 9 3 1", "a b08.x b09.x b10.x b12.x", "/usr"]


def test_a_stopped_pods_tasks_get_the_signal_and_time_to_save(submit, start, tmp_path):
    task = "trap 'sleep 0.2; touch saved; exit' TERM; touch began; while :; do sleep 0.1; done"
    with start(submit("", f'srun sh -c "{task}"\necho never')) as pod:
        eventually((tmp_path / "began").exists)
        pod.send_signal(signal.SIGTERM)
        assert pod.wait() == 143
    assert (tmp_path / "saved").exists()
