"""Reads text files, such as the one that a language model learns from."""

import io
import json
import re
import unicodedata
from pathlib import Path

from pympsnn.examples._common.cli import InputError

MIN_CHARACTERS, MAX_CHARACTERS = 1_000, 20_000_000
CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # all but white space and the escape of terminal colours


class TextError(InputError):
    """The text is missing or unusable. The message names it and says why."""


def decoded(path: Path, encoding: str | None, limit: int | None = None) -> str:
    """A file's text, or its start, the same whatever its byte-order mark, line ends and form of accents."""
    advice = "if it is text in another encoding, name that, as in --encoding cp1252 or --encoding utf-16-le"
    try:
        with open(path, "rb") as file:
            encoding = encoding or json.detect_encoding(file.peek(4)[:4])
            with io.TextIOWrapper(file, encoding) as reader:
                text = reader.read(limit and limit + 1).removeprefix("\ufeff")[:limit]
    except FileNotFoundError:
        raise TextError(f"{path} does not exist") from None
    except IsADirectoryError:
        raise TextError(f"{path} is a folder; name a text file") from None
    except OSError as error:
        raise TextError(f"{path} cannot be read: {error.strerror}") from None
    except LookupError:
        raise TextError(f"{encoding} is no text encoding that Python knows; try cp1252, mac-roman or gbk") from None
    except UnicodeError:
        raise TextError(f"{path} is not {encoding} text; {advice}") from None

    if CONTROLS.subn("", text)[1] > len(text) / 100:
        raise TextError(f"{path} is not {encoding} text, being full of control characters; {advice}")
    if not text.strip():
        raise TextError(f"{path} is empty")
    return unicodedata.normalize("NFC", text)


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's first MAX_CHARACTERS, without the white space round them."""
    text = decoded(path, encoding, MAX_CHARACTERS).strip()
    if len(text) < MIN_CHARACTERS:
        raise TextError(f"{path} is too short: it has {len(text):,} of the {MIN_CHARACTERS:,} characters needed")
    return text


def python_manual() -> str:
    """The topics of help(). Many quote each other, which would put held-out text into the training text."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise TextError("this Python has no pydoc_data.topics; name a text file") from None
    paragraphs: dict[str, str] = {}
    for paragraph in re.split(r"\n\s*\n", "\n\n".join(topics.values())):
        paragraphs.setdefault(" ".join(paragraph.split()), paragraph)  # a quotation may be wrapped anew
    return "\n\n".join(paragraphs.values())
