"""Removal of patient identifiers from text that reaches results and error messages."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import cache

REDACTED = "[redacted]"

_PLACEHOLDER_ID = re.compile(
    r"[\W_0]*((anon\w*|unknown|none|n/?a|null|removed|redacted|de-?identified|patient|no ?(name|id))[\W_]*)*",
    re.IGNORECASE,
)
# A shorter identifier is matched only as a whole word: the ID "2" must not match "T2".
_MIN_SUBSTRING_LENGTH = 3
_GERMAN_SPELLING = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})


def compute_digest(*values: str) -> str:
    return hashlib.sha256("\0".join(values).encode(errors="replace")).hexdigest()


def compute_patient_key(patient_id: str, patient_name: str) -> str | None:
    """Return a digest of the ID, else of the name, or None if both are anonymization placeholders."""
    for value in (patient_id, patient_name):
        if not re.search(r"[1-9]", value) and _PLACEHOLDER_ID.fullmatch(value):
            continue
        return compute_digest(value.casefold())
    return None


class Redactor:
    """Replaces patient names and IDs in text, ignoring case, accents and separators."""

    def __init__(self, names: Iterable[str], identifiers: Iterable[str]) -> None:
        # Initials are left alone, but a single CJK character is a whole name.
        words = {
            _fold_text(spelling)
            for name in names
            for word in re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name).lower())
            for spelling in (word, word.translate(_GERMAN_SPELLING), word.replace("ß", "ss"))
            if len(word) > 1 or not word.isascii()
        }
        for identifier in map(_fold_text, identifiers):
            words.add(re.sub(r"[\W_]", "", identifier))
            # "MRN-0040417" is also written as "40417".
            words.update(re.findall(r"[1-9]\d{3,}", identifier))
        patterns = [
            _build_pattern(word) for word in sorted(words - {""}, key=lambda word: (-len(word), word))
        ]
        self._pattern = re.compile("|".join(patterns) or "(?!)")

    def redact_text(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        for match in reversed(list(self._pattern.finditer(_fold_text(text)))):
            text = text[: match.start()] + REDACTED + text[match.end() :]
        return text


def _build_pattern(word: str) -> str:
    if len(word) < _MIN_SUBSTRING_LENGTH and word.isascii():
        return rf"(?<![a-z0-9]){word}(?![a-z0-9])"
    return r"[\W_]?".join(map(re.escape, word))


def _fold_text(text: str) -> str:
    """Return `text` in lower case without accents. Character indices are preserved."""
    return text.lower() if text.isascii() else "".join(map(_fold_character, text))


@cache
def _fold_character(character: str) -> str:
    base = unicodedata.normalize("NFKD", character)[0]
    return (base if base.isascii() else character).lower()[0]
