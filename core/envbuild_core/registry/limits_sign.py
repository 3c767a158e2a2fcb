"""Bounds on what a registry sends."""

from envbuild_core.limits import MIB

MAX_REGISTRY_REPLY_BYTES = 4 * MIB  # a page of referrers, a token or an error
MAX_REFERRER_PAGES = 100  # pages in one image's list of referrers
