"""Finding the index that a package comes from, so that a namesake on another index never takes its place.

Only the indexes in the user's own configuration are asked. Where the project names another, the package is taken from
one of the user's only if the project pins its hash, and otherwise locking stops and names that index.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from envbuild_builder.ecosystems.python.project_indexes import ProjectIndex, comparable_address, search_order
from envbuild_builder.ecosystems.python.simple_index import IndexFile, list_files
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import Endpoint, redact
from envbuild_core.net.indexes import python_indexes
from envbuild_core.settings import Settings


def is_allowed(file: IndexFile, needs: Sequence[Need]) -> bool:
    """Return whether `file` may be one of the files that `needs` pin, judging by what its index says about it.

    The file's hash decides if the index lists one that can be compared, and otherwise its name does.
    """
    comparable = {value for need in needs for value in need.hashes if value.partition(":")[0] in file.hashes}
    if comparable:
        return any(f"{algorithm}:{value}" in comparable for algorithm, value in file.hashes.items())
    names = {name.lower() for need in needs for name in need.filenames}
    return not names or file.filename.lower() in names


class IndexSearch:
    """Lists each package's files from the right one of the user's indexes. Threads can share it."""

    def __init__(self, fetcher: Fetcher, wanted: Wanted) -> None:
        self._fetcher, self._wanted = fetcher, wanted

    def files(self, name: str) -> list[IndexFile]:
        """Return the files of a package. Raises `InputError` if it needs an index that the user has not configured."""
        order = search_order(self._wanted.indexes, name)
        if name == "pip":
            # envbuild adds pip to every venv, so the indexes that the project searches do not decide about it.
            order = [group for group in order if any(name in index.tied for index in group)]
        if not order:
            return self._own_files(name)
        named = [index for group in order for index in group]
        if pins := [need for need in (*self._wanted.needs, *self._wanted.constraints) if need.pins_file_of(name)]:
            return self._pinned_files(name, named, pins)
        for group in order:
            if files := [file for index in group for file in self._named_files(name, index)]:
                return files
        if not any(index.is_public for index in named):
            problem = f"{named[0].file} takes {name} from the index {redact(named[0].url)}, which has no such package"
            raise InputError(problem, hint="check the package's name, and that your login may read it there")
        return []

    def _named_files(self, name: str, index: ProjectIndex) -> list[IndexFile]:
        if index.is_public:
            return self._own_files(name)
        if endpoint := self._configured(index):
            return self._page(name, [endpoint])
        raise self._not_configured(name, index, "")

    def _pinned_files(self, name: str, named: list[ProjectIndex], pins: list[Need]) -> list[IndexFile]:
        """Return the first page that has a pinned file. Any index will do, since a namesake has another hash."""
        preferred = [endpoint for index in named if not index.is_public and (endpoint := self._configured(index))]
        every = [endpoint for group in self._fetcher.mirrors(python_indexes) for endpoint in group]
        searches = [partial(self._page, name, [endpoint]) for endpoint in preferred]
        searches.append(partial(self._own_files, name))
        searches += [partial(self._page, name, [endpoint]) for endpoint in every if endpoint not in preferred]
        failure, first = None, list[IndexFile]()
        for search in searches:
            try:
                page = search()
            except UnavailableError as error:
                failure = failure or error
                continue
            if any(is_allowed(file, pins) for file in page):
                return page
            first = first or page
        if failure:
            raise failure
        for index in named:
            if not index.is_public and not self._configured(index):
                raise self._not_configured(name, index, ", and none of your indexes has the locked file")
        return first

    def _own_files(self, name: str) -> list[IndexFile]:
        """List a package's files, from the first group of the user's indexes that has any.

        The mirrors in envbuild's settings stand in for one another. Any other index that fails is an error, since
        passing over a private index would let a public package take the place of a private one. An index that the
        project reserves for other packages is passed over, unless it is the user's main one.
        """
        reserved = [self._configured(index) for index in self._wanted.indexes if index.reserved and not index.is_public]
        every = self._fetcher.mirrors(python_indexes)
        in_settings = "python" in Settings.load(self._fetcher.home).mirrors
        main = every[0 if in_settings else -1][:1] if every else ()
        groups = [[index for index in group if index in main or index not in reserved] for group in every]
        if in_settings:
            return self._page(name, [index for group in groups for index in group])
        pages = ([file for index in group for file in self._page(name, [index])] for group in groups)
        return next(filter(None, pages), [])

    def _page(self, name: str, indexes: list[Endpoint]) -> list[IndexFile]:
        client = self._fetcher.client
        try:
            return client.first(f"the list of {name}'s files", indexes, lambda index: list_files(client, index, name))
        except UnavailableError as error:
            if error.absent:
                return []
            raise

    def _configured(self, index: ProjectIndex) -> Endpoint | None:
        """Return the user's own entry for an index, which has their login for it and none of the project's."""
        own = (endpoint for group in self._fetcher.mirrors(python_indexes) for endpoint in group)
        return next((each for each in own if comparable_address(each.url, Path()) == index.address), None)

    def _not_configured(self, name: str, index: ProjectIndex, more: str) -> InputError:
        place = "pip's `extra-index-url`, for example with PIP_EXTRA_INDEX_URL"
        if "python" in Settings.load(self._fetcher.home).mirrors:
            place = f"the `python` mirrors in {self._fetcher.home.settings} or ENVBUILD_MIRROR_PYTHON"
        verb = "takes" if index.rank is None else "looks for"
        where = "from" if index.rank is None else "on"
        return InputError(
            f"{index.file} {verb} {name} {where} the index {redact(index.url)}, which you have not configured{more}",
            hint=f"if you trust that index, add it to {place}",
        )
