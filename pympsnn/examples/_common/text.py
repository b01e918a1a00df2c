"""Reads the text files that a user names."""

import unicodedata
from pathlib import Path

from pympsnn.examples._common.cli import InputError

ENCODING_HELP = "the file's encoding, such as utf-16 or cp1252 (default: utf-8)"


def read_text(path: Path, encoding: str | None = None, limit: int = -1) -> str:
    """A file's text, or its first `limit` characters, with \\n line ends, composed accents and no byte-order marks."""
    encoding = encoding or "utf-8"
    wrong_encoding = f"{path} is not {encoding} text; name its encoding, as in --encoding utf-16 or --encoding cp1252"
    try:
        with open(path, encoding=encoding) as file:
            text = file.read(limit).replace("\ufeff", "")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise InputError(f"{encoding} is no text encoding that Python knows; try cp1252, mac-roman or gbk") from None
    except UnicodeError:
        raise InputError(wrong_encoding) from None
    if text.count("\0") > len(text) / 100:  # NUL is valid UTF-8, so UTF-16 and binary files can get this far
        raise InputError(wrong_encoding)
    if not text.strip():
        raise InputError(f"{path} is empty")
    return unicodedata.normalize("NFC", text)
