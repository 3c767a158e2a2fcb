from contextlib import ExitStack

import pytest
from support.guests import admit_name

from envbuild_core.home import Home
from envbuild_runtime.agent.machine import Machine


@pytest.fixture(scope="session")
def admitted(workshop, base_image):
    with admit_name(base_image, Home.at(workshop.home)) as admitted:
        yield admitted


@pytest.fixture
def start(admitted, workshop):
    """Starts a machine that lasts as long as the test: by default from the reference image's shared snapshot."""
    with ExitStack() as stack:

        def start(resources=None, *, image=admitted, home=None, cold=False):
            machine = Machine.start(image, resources, home=home or Home.at(workshop.home), cold=cold)
            return stack.enter_context(machine)

        yield start


@pytest.fixture(scope="module")
def machine(admitted, workshop):
    """One machine for a module's tests."""
    with Machine.start(admitted, home=Home.at(workshop.home)) as machine:
        yield machine
