"""The check of an image's models and pickles, and of the files that the scanner could not read in full."""

import json
import shlex

from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.policy.model import ModelRules
from envbuild_attest.scan.inventory import Inventory, Model
from envbuild_core.text import count


def check_models(inventory: Inventory, rules: ModelRules) -> Check:
    """Return the `models` check.

    A dangerous or incomplete file is refused unless the policy lists its digest. An ordinary pickle is refused only if
    the policy denies pickles. Otherwise it gets a warning, unless it is a file of an installed package. Debian's own
    damaged archives are refused only if the policy denies pickles too, and otherwise they share one warning.
    """
    problems, warnings, damaged = [], [], []
    for model in inventory.models:
        if model.risk == "none" or model.digest in rules.allow:
            continue
        file = f"{model.paths[0]} ({model.digest})"
        if _is_debians_damaged_archive(model) and not rules.deny_pickles:
            damaged.append(model.paths[0])
        elif model.risk != "pickle":
            problems.append(f"{file} is {model.risk}: {model.reason}{_way_out(model)}")
        elif rules.deny_pickles:
            problems.append(f"{file} is a pickle, and the policy denies pickles")
        elif model.owner is None:
            warnings.append(f"{model.paths[0]} is a pickle: loading it can run code")
    if damaged:
        archives = count(len(damaged), "damaged archive")
        warnings.append(f"not checked in full: Debian ships {archives} with no sign of a pickle, such as {damaged[0]}")
    pickles = [model for model in inventory.models if model.pickle]
    detail = f"{count(len(inventory.models), 'model file')}, {count(len(pickles), 'pickle')}"
    if shipped := sum(model.owner is not None for model in pickles):
        detail += f" ({shipped} shipped by packages)"
    return Check.of("models", detail, [Reason("pickle-model", text) for text in problems], warnings)


def _is_debians_damaged_archive(model: Model) -> bool:
    """Return whether a file is like those in Go's library, which were damaged on purpose for its tests."""
    return model.risk == "incomplete" and model.only_damaged and model.from_debian


def _way_out(model: Model) -> str:
    """Return how to be rid of a damaged archive, which is most often a file for some package's own tests."""
    if not (model.risk == "incomplete" and model.only_damaged):
        return ""
    command = json.dumps(shlex.join(["rm", *model.paths]), ensure_ascii=False)
    return f"; if nothing needs it, add setup = [{command}] to the top of the spec and sign again"
