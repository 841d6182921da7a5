"""Decides which of the user's strings a report may show. Any other could be a credential."""

from __future__ import annotations

import re

HIDDEN = "..."
_WORD = r"(?:(?:[a-z]{1,14}|(?:[A-Z][a-z]{1,13}){1,4})\d{0,2}|[A-Z]{1,14}|\d{1,4})"
_NAME = rf"_{{0,2}}{_WORD}(?:[_. ]{_WORD}){{0,4}}_{{0,2}}"
_SEGMENT = rf"(?:{_WORD}(?:[_.-]{_WORD}){{0,4}}|\.{{1,2}}|~)"
_FILE_TYPES = (
    "bin csv db gz h5 hdf5 json jsonl lmdb log npy npz onnx parquet pkl pt pth py sqlite tar txt zip"
)
_PATH = (
    rf"/?(?:{_SEGMENT}/)*{_SEGMENT}\.(?:{_FILE_TYPES.replace(' ', '|')})|(?:~|\.{{0,2}})(?:/{_SEGMENT})+/?"
)
_MODE = r"[rwax][bt]?\+?b?|[a-z]\d?|utf-?8|ascii|latin-?1|spawn|fork|forkserver|cpu|cuda(?::\d)?|:memory:|"
_STRING = r"""#.*|(?i:\b[rbfut]{1,2})?(\"{3}|'{3}|["'])((?:\\.|(?!\1).)*)(?:\1|$)"""
# The first triple quote of a line, where it seems to close a string that an earlier line has opened.
_ENDS_A_STRING = r"""(?:(?!"{3}|'{3}).)*(?:"{3}|'{3})\s*(?:[,:)\]}.%+]|(?:if|else|for|or|and)\b)"""


def is_plain_key(text: str) -> bool:
    """Whether it is plainly a name, a mode or a path."""
    return len(text) <= 80 and bool(re.fullmatch(f"{_NAME}|{_PATH}|{_MODE}", text))


def key_text(key: str | bytes) -> str:
    return repr(key) if is_plain_key(key if isinstance(key, str) else key.decode("latin-1")) else HIDDEN


def mask(source: str) -> str:
    """One line of source without its comment and its strings, except modes, paths and the keys of dicts.

    A name alone could be a password, so it is shown only where it is a key.
    """

    def replace(match: re.Match) -> str:
        text, before, after = match[2], source[: match.start()], source[match.end() :].lstrip()
        if text is None:
            return ""
        is_key = re.search(r"(^|[{,])\s*$" if after.startswith(":") else r"[\w)\]]\[$", before)
        is_plain = is_plain_key(text) and (is_key or re.fullmatch(f"{_PATH}|{_MODE}", text))
        return match[0] if is_plain else HIDDEN

    if re.match(_ENDS_A_STRING, source):
        return HIDDEN
    return re.sub(_STRING, replace, source := source[:2000]).rstrip()
