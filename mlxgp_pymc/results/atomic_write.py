"""Replace a file in one step, keeping its owner and permissions."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

PRIVATE, USUAL = 0o600, 0o666  # the system narrows the second by the umask
GROUP_BITS = 0o070


def replace_file(target: Path, contents: bytes | memoryview) -> None:
    """Write `contents` beside `target`, then rename. A failure leaves `target` as it was.

    The draft is never more readable than `target`, even if the process is killed.
    """
    is_older = target.exists()
    if is_older and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot save to {target}: the file is read-only.")
    draft = target.with_name(f".saving-{secrets.token_hex(8)}")
    try:
        draft.touch(PRIVATE if is_older else USUAL, exist_ok=False)
        with draft.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        if is_older:
            _copy_access(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(source: Path, copy: Path) -> None:
    """Give `copy` the owner, group, mode and access lists of `source`, as far as is allowed."""
    wanted = source.stat()
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(copy, -1, wanted.st_gid)
            os.chown(copy, wanted.st_uid, -1)
    if copy.stat().st_gid == wanted.st_gid:
        shutil.copystat(source, copy)
        os.utime(copy)
    else:  # The group's rights must not pass to another group.
        copy.chmod(wanted.st_mode & ~GROUP_BITS)
