"""The devices that each node's ResourceSlices offer."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gangline.dialects.dra.objects import DeviceSpec, SliceObject, SliceSpec
from gangline.dialects.dra.selectors import qualified, quantity, version
from gangline.errors import InputError
from gangline.model.devices import Device
from gangline.model.quota import MILLI


def devices_in(slices: Iterable[SliceObject]) -> tuple[Device, ...]:
    """The devices that the slices offer. Only a pool's newest generation counts."""
    specs = [each.spec for each in sorted(slices, key=lambda each: each.metadata.name)]
    newest = dict(sorted(((s.driver, s.pool.name), s.pool.generation) for s in specs))
    current = (
        spec for spec in specs if spec.pool.generation == newest[spec.driver, spec.pool.name]
    )
    return tuple(device for spec in current for device in _offered(spec))


def part_of_gpu(description: str, mig_profile: str = "") -> int:
    """The thousandths of a GPU in a device, from the words that describe it or a request for it."""
    if size := re.match(r"([1-7])g\.", mig_profile):
        return MILLI * int(size[1]) // 7
    return MILLI if "gpu" in description.lower() else 0


def _offered(spec: SliceSpec) -> Iterator[Device]:
    for each in spec.devices:
        traits = each.basic or each
        is_tainted = any(taint.effect in ("NoSchedule", "NoExecute") for taint in traits.taints)
        # Giving out a partitioned or shareable device by name alone could overbook it.
        is_special = traits.consumes_counters or traits.allow_multiple_allocations
        if not (is_tainted or is_special or traits.binding_conditions):
            with suppress(InputError):
                yield _device(spec, each)


def _device(spec: SliceSpec, device: DeviceSpec) -> Device:
    traits, driver = device.basic or device, spec.driver
    attributes = {
        qualified(name, driver): version(str(value)) if kind == "version" else value
        for name, typed in traits.attributes.items()
        for kind, value in typed.items()
        if not isinstance(value, list)
    }
    capacity = {qualified(name, driver): quantity(n.value) for name, n in traits.capacity.items()}
    pairs, amounts = tuple(sorted(attributes.items())), tuple(sorted(capacity.items()))
    milli = part_of_gpu(driver, str(attributes.get(f"{driver}/profile", "")))
    parent = str(attributes.get(f"{driver}/parentUUID", "")) if 0 < milli < MILLI else ""
    return Device(driver, spec.pool.name, device.name, pairs, amounts, milli, parent=parent)
