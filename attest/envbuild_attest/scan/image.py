"""Scans an image: its root file system, its kernel and its initrd."""

from concurrent.futures import ThreadPoolExecutor

from envbuild_attest.scan.catalogue import catalogue
from envbuild_attest.scan.cataloguers.system import boot_packages, read_system
from envbuild_attest.scan.erofs import ErofsTree
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.integrity import check_layer, check_verity
from envbuild_attest.scan.inventory import Inventory
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import LAYER_TYPES, ROOTFS


def scan_image(image: Image) -> Inventory:
    """Return an image's inventory, derived from its own bytes.

    The layers' digests and the verity tree are verified before anything is parsed. The caller must check the chunk
    hashes, with `Image.check_chunks`.
    """
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(check_layer, image, name) for name in LAYER_TYPES]
        try:
            check_verity(image)
        finally:
            # A changed layer fails both checks. Its error replaces the verity error, because it names the cause.
            for job in jobs:
                job.result()
    index = TreeIndex(ErofsTree(image.fileno(ROOTFS)))
    return catalogue(index, boot_packages(index, read_system(index), image))
