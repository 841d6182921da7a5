"""setuptools' build backend, with `spawnsafe.pth` added to each wheel.

setuptools has no setting that puts a file at the top of site-packages in an editable install too.
"""

import base64
import hashlib
import zipfile
from pathlib import Path

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403 (the hooks that stay as they are)

PTH_FILE = Path(__file__).with_name("spawnsafe.pth")


def add_pth_file(wheel):
    """Rewrites the wheel with the file in it, and in its RECORD, so that uninstalling removes it."""
    content = PTH_FILE.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    with zipfile.ZipFile(wheel) as archive:
        members = [(member, archive.read(member)) for member in archive.infolist()]
    with zipfile.ZipFile(wheel, "w") as archive:
        for member, data in members:
            if member.filename.endswith(".dist-info/RECORD"):
                added = zipfile.ZipInfo(PTH_FILE.name, member.date_time)
                added.external_attr = member.external_attr
                archive.writestr(added, content)
                data = f"{PTH_FILE.name},sha256={digest},{len(content)}\n".encode() + data
            archive.writestr(member, data)


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    name = build_meta.build_wheel(wheel_directory, config_settings, metadata_directory)
    add_pth_file(Path(wheel_directory, name))
    return name


def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    name = build_meta.build_editable(wheel_directory, config_settings, metadata_directory)
    add_pth_file(Path(wheel_directory, name))
    return name
