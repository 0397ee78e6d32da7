"""SparkApplications: the size of their pods, and the room for executors that do not exist yet."""

import msgspec
import pytest

from gangline.dialects.core.store import Store
from gangline.dialects.jobs.spark import AppObject, SparkApplication
from gangline.dialects.webhook.mutation import mutated
from tests.support.family import spark_application
from tests.support.jobs import cluster_queue, flavor, queued, quota
from tests.support.manifests import GPU, container, node, pod, resource, volcano_group
from tests.support.world import World

HOUR = 3600


def templates(**spec):
    app = msgspec.convert(spark_application("app", **spec), AppObject)
    return [each.template for each in SparkApplication().outline(app, Store()).sets]


def spark_pod(name, role, gpus=0, **fields):
    labels = {"spark-role": role, "sparkoperator.k8s.io/app-name": "app"}
    return pod(name, gpus, labels=labels, **fields)


@pytest.mark.parametrize(
    ("spec", "driver", "executor"),
    [
        ({"type": "Scala"}, 1408, 1408),
        ({}, 1433, 1433),
        ({"type": "Java", "executor": {"memory": "10G"}}, 1408, 11264),
        ({"memoryOverheadFactor": "1.0", "driver": {"memory": "2048"}}, 4096, 2048),
        ({"executor": {"memoryOverhead": "1gb"}}, 1433, 2048),
        ({"sparkConf": {"spark.driver.memory": "5g"}}, 7168, 1433),
        ({"sparkConf": {"spark.driver.memory": "5g"}, "driver": {"memory": "512m"}}, 896, 1433),
        ({"sparkConf": {"spark.executor.memoryOverheadFactor": "0.5"}}, 1433, 1536),
        ({"sparkConf": {"spark.executor.pyspark.memory": "100"}}, 1433, 1533),
        ({"sparkConf": {"spark.memory.offHeap.size": "1g"}}, 1433, 1433),
        (
            {
                "sparkConf": {
                    "spark.memory.offHeap.enabled": "true",
                    "spark.memory.offHeap.size": "1048576",
                }
            },
            1433,
            1434,
        ),
    ],
)
def test_memory_is_the_heap_and_all_that_spark_adds(spec, driver, executor):
    asked = [each.spec.containers[0].resources.requests["memory"] for each in templates(**spec)]
    assert asked == [f"{driver}Mi", f"{executor}Mi"]


def test_fields_and_properties_are_laid_over_the_template():
    main = container("spark-kubernetes-executor", {"ephemeral-storage": "1Gi", "cpu": 9})
    base = {"containers": [container("first"), main], "nodeSelector": {"a": "1", "b": "1"}}
    conf = {
        "spark.executor.resource.gpu.amount": "2",
        "spark.executor.resource.gpu.vendor": "amd.com",
        "spark.kubernetes.executor.node.selector.c": "3",
    }
    executor = {"template": {"spec": base}, "cores": 4, "coreRequest": "3500m"}
    executor["sidecars"] = [container("logs")]
    driver, found = templates(gpus=0, executor=executor, sparkConf=conf, nodeSelector={"b": "2"})

    assert [each.name for each in found.spec.containers] == ["first", main["name"], "logs"]
    size = found.spec.containers[1].resources
    assert size.requests == {"cpu": "3500m", "memory": "1433Mi", "ephemeral-storage": "1Gi"}
    assert size.limits["amd.com/gpu"] == "2"
    assert found.spec.node_selector == {"a": "1", "b": "2", "c": "3"}
    assert driver.spec.node_selector == {"b": "2"}


@pytest.mark.parametrize(
    ("spec", "size"),
    [
        ({"executors": 3}, (4, 4, 24)),
        ({"executors": None}, (2, 2, 8)),
        ({"executors": None, "sparkConf": {"spark.executor.instances": "5"}}, (6, 6, 40)),
        ({"executors": 3, "dynamicAllocation": {"enabled": True, "minExecutors": 1}}, (4, 2, 24)),
        ({"executors": None, "sparkConf": {"spark.dynamicAllocation.enabled": "true"}}, (1, 1, 0)),
        ({"mode": "client"}, (2, 2, 16)),
    ],
)
def test_the_gang_is_the_driver_and_its_first_executors(files, spec, size):
    (gang,) = files.check(spark_application("app", **spec)).gangs
    assert (gang.pods, gang.minimum, gang.gpus) == size


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"executor": {"memory": "1.5Gi"}}, "'1.5Gi' is no memory to Spark"),
        ({"memoryOverheadFactor": "nan"}, "'nan' is no memoryOverheadFactor"),
        ({"executors": None, "sparkConf": {"spark.executor.instances": "x"}}, "a whole number"),
        ({"executors": -1}, "cannot be negative"),
    ],
)
def test_what_spark_would_fail_on_is_refused(files, spec, words):
    assert words in files.said("refused", spark_application("app", **spec))


@pytest.mark.parametrize(("scheduler", "queue"), [("volcano", "q"), ("yunikorn", "root.q")])
def test_a_batch_scheduler_takes_its_queue_from_the_options(files, scheduler, queue):
    options = {"batchScheduler": scheduler, "batchSchedulerOptions": {"queue": queue}}
    (gang,) = files.check(spark_application("app", scheduler=None, **options)).gangs
    assert (gang.kind, gang.queue) == ("SparkApplication", queue)


def test_applications_take_turns_and_executors_last_as_long_as_their_driver(files):
    kind, app = "ScheduledSparkApplication", spark_application("two")
    later = resource(app["apiVersion"], kind, "two", spec={"template": app["spec"]})
    assert (
        files.runs([node("a"), node("b")], spark_application("one"), later)
        == [(0, HOUR)] * 3 + [(HOUR, 2 * HOUR)] * 3
    )


def test_a_queued_application_is_suspended_and_its_pods_are_ours_unless_they_name_another():
    app = queued(spark_application("app", scheduler=None, driver={"schedulerName": "other"}))
    spec = mutated(app, Store(), ["gangline"])["spec"]
    names = spec["driver"]["schedulerName"], spec["executor"]["schedulerName"]
    assert (spec["suspend"], names) == (True, ("other", "gangline"))


def test_executors_take_the_room_that_was_held_for_them():
    world = World(node("a"), node("b"), spark_application("app"), spark_pod("driver", "driver"))
    assert world.decide().keys() == {"driver"}
    world.apply(pod("rival", 8))
    assert not world.decide()
    world.apply(*(spark_pod(name, "executor", 8) for name in "xy"))
    assert world.decide().keys() == {"x", "y"}


@pytest.mark.parametrize("is_queued", [False, True])
def test_a_driver_that_works_alone_is_not_stopped_and_keeps_room_only_if_queued(is_queued):
    app = spark_application("app")
    if is_queued:
        app = queued(app, annotations={"gangline.dev/admitted": "1970-01-01T00:00:00Z"})
    queue = cluster_queue("team", quota({"any": "1Ti"}, (GPU, "cpu", "memory")))
    world = World(node("a"), node("b"), flavor("any"), *queue, app, spark_pod("driver", "driver"))
    assert world.decide().keys() == {"driver"}
    world.apply(pod("rival", 8))
    bound = [name for now in (1, 400, 800, HOUR) for name in world.decide(now)]
    assert (bound, world.stopped) == ([] if is_queued else ["rival"], [])


def test_a_driver_is_on_its_own_if_only_the_executors_name_a_group():
    notes = {"scheduling.k8s.io/group-name": "g"}
    app = spark_application("app", executor={"annotations": notes})
    world = World(node("a"), node("b"), app, volcano_group("g", minMember=2))
    world.apply(world.owned("SparkApplication", "app", spark_pod("driver", "driver")))
    assert world.decide().keys() == {"driver"}
    world.apply(*(spark_pod(name, "executor", 8, annotations=notes) for name in "xy"))
    assert world.decide().keys() == {"x", "y"}


def test_the_pods_of_an_earlier_application_of_that_name_are_not_in_the_gang():
    world = World(node("a"), spark_pod("old", "executor", 8), spark_application("app"))
    assert world.decide().keys() == {"old"}


@pytest.mark.parametrize(
    ("written", "limit"), [("4g", "4Gi"), ("4096mb", "4096Mi"), ("4Gi", "4Gi"), ("2.5g", "2.5Gi")]
)
def test_a_memory_limit_is_in_javas_units_or_kubernetes(written, limit):
    driver, _ = templates(driver={"memoryLimit": written})
    assert driver.spec.containers[0].resources.limits["memory"] == limit
