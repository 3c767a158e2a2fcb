"""The packages in Java archives."""

import zipfile

import pytest
from support.samples.carriers import jar
from support.samples.pickles import zipped

from envbuild_core import limits

HELPER = "pkg:maven/org.example/helper@1.2.3"
HELPER_JAR = jar("org.example:helper:1.2.3")


@pytest.mark.parametrize("name", ["helper-1.2.3.jar", "helper.jar", "helper-1.2.3-tests.jar", "helper.bin"])
def test_mavens_record_names_a_jar(inside, name):
    assert inside(HELPER_JAR, name) == ({HELPER}, "")


def test_a_jar_behind_a_launch_script_is_read(inside):
    assert inside(b'#!/bin/sh\nexec java -jar "$0"\n' + HELPER_JAR, "helper.jar") == ({HELPER}, "")


def test_a_jar_is_listed_beside_the_packages_that_were_merged_into_it(inside):
    assert inside(HELPER_JAR, "helper-app-2.0.jar") == ({HELPER, "pkg:generic/helper-app@2.0"}, "")


@pytest.mark.parametrize(
    ("path", "manifest", "purl"),
    [
        ("core-6.1.0.RELEASE.jar", "", "generic/core@6.1.0.RELEASE"),
        ("log4j-1.2-api-2.17.1.jar", "", "generic/log4j-1.2-api@2.17.1"),
        ("kafka_2.13-3.6.1.jar", "", "generic/kafka_2.13@3.6.1"),
        ("guava-33.0.0-jre.jar", "", "generic/guava@33.0.0-jre"),
        ("core.jar", "Implementation-Version: 6.\r\n 1\r\n", "generic/core@6.1"),
        ("core.jar", "Manifest-Version: 1.0\n\nName: other\nImplementation-Version: 9\n", "generic/core"),
        ("core-6.1.jar", "Implementation-Vendor-Id: org.example\n", "maven/org.example/core@6.1"),
        ("core-6.1.jar", "Implementation-Vendor-Id: Example Inc.\n", "generic/core@6.1"),
        (".m2/repository/org/example/core/6.1/core-6.1.jar", "", "maven/org.example/core@6.1"),
        (".m2/repository/org/example/core/6.1/core-6.1-linux.jar", "", "maven/org.example/core@6.1"),
        ("caches/modules-2/files-2.1/org.example/core/6.1/0a1b/core-6.1.jar", "", "maven/org.example/core@6.1"),
    ],
)
def test_a_jar_without_mavens_record_is_named_by_its_path_and_manifest(inside, path, manifest, purl):
    assert inside(jar(manifest=manifest), path) == ({f"pkg:{purl}"}, "")


def test_nested_jars_are_listed_with_their_places(inside):
    war = jar("org.example:site:1", members={"WEB-INF/lib/helper.jar": HELPER_JAR})
    assert inside(zipped({"site.war": war, "README": ""}), "release.zip") == (
        {"pkg:maven/org.example/site@1 site.war", f"{HELPER} site.war!/WEB-INF/lib/helper.jar"},
        "",
    )


def test_a_zip_that_is_no_jar_carries_nothing(inside):
    assert inside(zipped({"a.txt": "text"}), "notes.zip") == inside(b"PK\3\4", "damaged.zip") == (set(), "")


def test_a_damaged_jar_is_reported_and_hides_no_other(inside):
    outer = zipped({"a.jar": HELPER_JAR[:-30], "helper.jar": HELPER_JAR})
    assert inside(outer) == ({f"{HELPER} helper.jar"}, "it is or holds a damaged jar")
    assert inside(zipped({"helper.jar": HELPER_JAR}, zipfile.ZIP_BZIP2)) == (set(), "it is or holds a damaged jar")


def test_nesting_is_bounded(inside):
    content = HELPER_JAR
    for _ in range(limits.MAX_ARCHIVE_DEPTH):
        content = zipped({"a.jar": content})
    assert "nested more deeply" in inside(content)[1]


@pytest.mark.parametrize(
    "limit", ["MAX_NESTED_JAR_BYTES", "MAX_EMBEDDED_LIST_BYTES", "MAX_ARCHIVE_INDEX_BYTES", "MAX_ARCHIVE_MEMBERS"]
)
def test_a_jar_over_a_limit_is_reported(inside, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    found, reason = inside(zipped({"helper.jar": HELPER_JAR}))
    assert "limit" in reason
    assert f"{HELPER} helper.jar" not in found
