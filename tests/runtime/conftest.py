from contextlib import ExitStack

import pytest
from support.guests import admit_name, start_guest

from envbuild_core.home import Home


@pytest.fixture(scope="session")
def admitted(workshop, base_image):
    with admit_name(base_image, Home.at(workshop.home)) as admitted:
        yield admitted


@pytest.fixture
def start(admitted, workshop, base_image):
    """Starts a machine that lasts as long as the test: by default from the reference image's shared snapshot."""
    with ExitStack() as stack:

        def start(request=None, *, image=admitted, home=None, cold=False):
            if request:
                image = stack.enter_context(admit_name(base_image, Home.at(workshop.home), request))
            return stack.enter_context(start_guest(image, home or Home.at(workshop.home), cold))

        yield start


@pytest.fixture(scope="module")
def machine(admitted, workshop):
    """One machine for a module's tests."""
    with start_guest(admitted, Home.at(workshop.home)) as machine:
        yield machine
