"""The inventory of an image, from its own bytes."""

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
    """Nothing is parsed until the layers' digests and the verity tree hold. The caller checks the chunk hashes."""
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(check_layer, image, name) for name in LAYER_TYPES]
        try:
            check_verity(image)
        finally:
            for job in jobs:  # a layer that differs from the manifest is the better reason
                job.result()
    index = TreeIndex(ErofsTree(image.fileno(ROOTFS)))
    return catalogue(index, boot_packages(index, read_system(index), image))
