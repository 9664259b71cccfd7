"""A spool on the head mirrors the paths of a submitter who shares no files with the pool.

`/home/ada/in.txt` is then `ROOT/home/ada/in.txt`. A root is known by its name, so whoever has one path of a
mirror can find the others. A workflow's nodes are read on the head, and their paths are moved in that way.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE, is_url, local_path
from roost.formats.submit.values import file_list, remaps

SPOOL_ID, ROOT_NAME = r"[0-9a-f]{16,64}", "spooled"
IMAGES = ("ContainerImage", "SingularityImage")

_ROOT = re.compile(rf".*?/{SPOOL_ID}/{ROOT_NAME}(?=/|$)", re.DOTALL)
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/", "/lib/", "/lib64/", "/etc/", "/proc/", "/sys/", "/cvmfs/")

# An attribute, what gives its new value, and the attributes that this takes.
Move = tuple[str, Callable[..., Any], tuple[str, ...]]


def root_of(path: str) -> str:
    """Empty for a path that is in no mirror."""
    found = _ROOT.match(path) if ROOT_NAME in path else None
    return found[0] if found else ""


def id_of(root: str) -> str:
    return os.path.basename(os.path.dirname(root))


def original(path: str) -> str:
    """As its submitter knows it."""
    return path.removeprefix(root_of(path)) or "/"


def as_seen_from(folder: str, name: str) -> str:
    """To whatever works in a mirror, a full path means one of that mirror's."""
    root = root_of(folder) if name.startswith("/") else ""
    return _inside(root, name) if root else name


def is_device(path: str) -> bool:
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")


def is_of_system(path: str) -> bool:
    return path.startswith(_SYSTEM_FOLDERS)


def resolved(path: str) -> str:
    """Without "..", which could lead out of a mirror."""
    before, dots, after = f"{path}/".rpartition("/../")
    plain = os.path.join(os.path.realpath(before + dots), after.lstrip("/")) if dots else path
    return "/" + os.path.normpath(plain).lstrip("/")


def link_text(path: str, real: str, top: str, above: tuple[str, ...]) -> str | None:
    """What the copy of a link in the tree `top` is to say. None if what it reaches is copied in its place.

    `real` is what it reaches, and `above` are the folders that lead to it, all with their links resolved.
    """
    if os.path.commonpath([real, top]) == top:
        return os.path.relpath(real, above[-1])
    leads_up = any(os.path.commonpath([real, each]) == real for each in above)
    return os.readlink(path) if leads_up or not (os.path.isfile(real) or os.path.isdir(real)) else None


def path_in_url(url: str) -> str | None:
    """None unless it is a file:// URL."""
    return unquote(urlsplit(url).path) if url.lower().startswith("file://") else None


def remap_text(targets: dict[str, str]) -> str:
    return ";".join("=".join(re.sub(r"[;=]", r"\\\g<0>", side) for side in pair) for pair in targets.items())


def is_image_sent(image: object, is_transferred: object, folder: str) -> bool:
    """One that the submitter lacks is the machine's."""
    if not isinstance(image, str) or is_url(path := local_path(image)) or path.startswith("/cvmfs/"):
        return False
    return is_transferred is not False and os.path.exists(os.path.join(folder, as_seen_from(folder, path)))


def script_words(words: list[str], folder: str) -> list[str]:
    """A workflow's script, with its program and the full paths below its folder moved into their mirror."""
    if not (root := root_of(folder)):
        return words
    program, *arguments = words
    own = os.path.join(original(folder), "")
    return [
        program if is_of_system(program) else as_seen_from(root, program),
        *(_inside(root, word) if f"{word}/".startswith(own) else word for word in arguments),
    ]


def moves(root: str) -> Iterator[Move]:
    """All that changes in a job when its files are in the mirror. `Iwd` comes first."""
    path = partial(_moved, root)

    def stream(name: str | None, folder: str, is_transferred: object) -> str | None:
        return name if is_transferred is False else path(name, folder)

    def program(name: str, folder: str, is_transferred: object) -> str | None:
        # A node may come to name a program such as /bin/echo after its workflow was sent.
        is_the_pools = is_of_system(name) and not os.path.exists(as_seen_from(folder, name))
        return name if is_the_pools else stream(name, folder, is_transferred)

    def source(name: str, folder: str) -> str | None:
        return f"file://{quote(_inside(root, local))}" if (local := path_in_url(name)) else path(name, folder)

    def sources(names: str | None, folder: str) -> str | None:
        return names and ",".join(str(source(name, folder)) for name in file_list(names))

    def image(name: Any, folder: str, is_transferred: object) -> Any:
        return path(local_path(name), folder) if is_image_sent(name, is_transferred, folder) else name

    def targets(text: str | None, folder: str, output_folder: str | None) -> str | None:
        start, named = output_folder or folder, remaps(text or "")
        return text and remap_text({name: str(path(local_path(to), start)) for name, to in named.items()})

    def destination(url: str | None) -> str | None:
        return f"file://{_inside(root, local_path(url))}" if url and url.startswith("file://") else url

    yield "Iwd", partial(_inside, root), ("Iwd",)
    for name in ("UserLog", "DAGManNodesLog", "X509UserProxy", "StartFromCheckpoint", "OutputDirectory"):
        yield name, path, (name, "Iwd")
    for name in ("In", "Out", "Err"):
        yield name, stream, (name, "Iwd", f"Transfer{name}")
    for name in ("TransferInput", "JarFiles"):
        yield name, sources, (name, "Iwd")
    for name in IMAGES:
        yield name, image, (name, "Iwd", "TransferContainer")
    yield "Cmd", program, ("Cmd", "Iwd", "TransferExecutable")
    yield "TransferOutputRemaps", targets, ("TransferOutputRemaps", "Iwd", "OutputDirectory")
    yield "OutputDestination", destination, ("OutputDestination",)
    yield "CopyToSpool", lambda: None, ()
    yield SPOOL_ID_ATTRIBUTE, lambda: id_of(root), ()


def _moved(root: str, name: str | None, folder: str) -> str | None:
    """A name below the job's folder stays as it is, since it says where the file arrives."""
    if not name or is_url(name) or not (name.startswith("/") or ".." in name.split("/")):
        return name
    path = _inside(root, os.path.join(folder, as_seen_from(folder, name)))
    return path + "/" * name.endswith(("/", ".."))


def _inside(root: str, path: str) -> str:
    path = resolved(path)
    return path if is_device(path) or f"{path}/".startswith(f"{root}/") else root + path.rstrip("/")
