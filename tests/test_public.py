import pytest

import gangline
import gangline.workers


@pytest.mark.parametrize("package", [gangline, gangline.workers])
def test_every_public_name_can_be_imported(package):
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
