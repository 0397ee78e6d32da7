import msgspec

from gangline.dialects.core.users import stamp_for
from gangline.model.facts import Gang, GangKey, Terms
from gangline.model.submission import Submission
from gangline.model.users import Person, user_in
from gangline.records.anonymous import anonymised
from gangline.records.settings import Settings
from gangline.records.snapshot import Snapshot
from tests.support.jobs import cluster_queue, flavor, kueue_job, labelled, pytorch_job, quota
from tests.support.manifests import node, pod, volcano_group, volcano_pod
from tests.support.world import World

ANN = "https://id.example.com/lab#ann"
STAMP = stamp_for(Person(ANN, ("vision",)))


def users_in(world):
    gangs = (fact for fact in world.reader.take() if isinstance(fact, Gang))
    return {each.key.name: user_in(each.terms.submitter, "default") for each in gangs}


def test_a_label_outranks_the_stamp():
    world = World(pod("p", labels={"gangline.dev/user": "bo"}, annotations=STAMP))
    assert users_in(world) == {"p": "bo"}


def test_a_local_queue_is_no_part_of_a_users_name():
    jobs = kueue_job("named", 1, annotations=STAMP), kueue_job("unnamed", 1)
    world = World(flavor("any"), *cluster_queue("team", quota({"any": 8})), *jobs)
    assert users_in(world) == {"named": ANN, "unnamed": ""}


def test_a_pod_group_is_the_users_whose_job_makes_its_pods():
    job = labelled(pytorch_job("t", 1), (), STAMP)
    for each in job["spec"]["pytorchReplicaSpecs"].values():
        labelled(each["template"], (), {"scheduling.k8s.io/group-name": "g"})
    world = World(node("n"), job, volcano_group("g", minMember=1))
    world.apply(world.owned("PyTorchJob", "t", volcano_pod("t-0", "g")))
    assert users_in(world) == {"g": ANN}


def test_an_anonymous_snapshot_names_no_user_or_group():
    key = GangKey("lab", "train")
    records = [Gang(key, terms=Terms(submitter="annie", groups=("vision",)))]
    records.append(Submission(key, submitter="annie"))
    hidden = anonymised(Snapshot(at=0, settings=Settings(), records=records))
    gang, submission = hidden.records
    assert gang.terms.submitter == submission.submitter != ""
    assert not any(name in msgspec.json.encode(hidden) for name in (b"annie", b"vision"))
