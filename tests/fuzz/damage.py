"""Ways to spoil a valid input: its bytes, its words, its values, and the files of an archive."""

import io
import json
import re
from contextlib import suppress
from zipfile import ZIP_DEFLATED, ZipFile

NUMBERS = [
    *["0", "-0", "-1", "1.5", "1,5", "1.234", ".", "1e5", "1e-30", "1e400", "1e999999999", "1e-999999999"],
    *["0e999999999", "1e99999999999999999999", "NaN", "sNaN", "nan", "inf", "-Infinity", "1_000", "0x10", "²", "١٢"],
    *["999999999999999", "99999999999999999", str(2**63), "9" * 40, "0." + "1" * 60, "9" * 5000],
]
TIMES = [
    *["0001-01-01", "0001-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "1969-12-31", "1970-01-01T00:00:00Z"],
    *["9999-12-31", "9999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:59", "2026-02-30", "2026-12-15T24:00:00"],
    *["2026-12-15T23:59:60Z", "2026-W51-2", "31/12/99", "12:60", "7d", "Dec 2026"],
]
TEXTS = [
    *["", " ", "x", "\0", "\ud800", "\ufeff", "\x1b[31m", "İß", "😀", "null", "true", "total", "€", "$", "%", "=", "/"],
    *["..", "'", '"', "\\", "\n", "\r", ",", ";", "{", "[]", "{}", '"\\u0000"', '"\\ud800"', "[" * 3000],
    *['{"a":' * 3000, " " * 20_000, "a" * 20_000, "1 " * 10_000, "-" * 20_000],
]
WORDS = NUMBERS + TIMES + TEXTS
VALUES = [None, True, 0, -1, 1.5, 7, 10**6, 10**10, 2**63, 10**30, 1e300, float("nan"), float("inf")]
VALUES += [[], [[]], [None], {}, {"a": 1}, [{"type": []}]]

_WORD = re.compile(r'"[^"\n]*"|[\w.:+-]+')


def odd_value(random):
    return random.choice(random.choice([VALUES, WORDS]))


def encoded(text):
    return text.encode(errors="surrogatepass")


def damage_bytes(random, body):
    body = bytearray(body)
    for _ in range(random.randint(1, 6)):
        start = random.randrange(len(body) or 1)
        body[start : start + random.choice([1, 1, 1, 1, 1, 9])] = random.randbytes(1)
    return bytes(body[: random.randrange(len(body))] if random.random() < 0.05 else body)


def damage_text(random, text):
    """Replaces a word, perhaps wherever it stands; adds one; or drops or repeats a line."""
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        words, new, way = list(_WORD.finditer(text)), random.choice(WORDS), random.random()
        if way < 0.7 and words:
            old = random.choice(words)
            new = random.choice(words)[0] if way < 0.1 else f'"{new}"' if old[0][0] == '"' and way < 0.6 else new
            everywhere = len(new) < 100 and random.random() < 0.3
            text = text.replace(old[0], new) if everywhere else text[: old.start()] + new + text[old.end() :]
        elif way < 0.85:
            at = random.randint(0, len(text))
            text = text[:at] + new + text[at:]
        else:
            lines = text.split("\n")
            at = random.randrange(len(lines))
            lines[at : at + 1] = random.choice([[], [lines[at], random.choice(lines)]])
            text = "\n".join(lines)
    return text


def damage_values(random, value, chance):
    """Also reaches into the JSON inside strings."""
    if random.random() < chance:
        return odd_value(random)
    if isinstance(value, dict):
        kept = [key for key in value if random.random() > chance / 4]
        return {key: damage_values(random, value[key], chance) for key in kept}
    if isinstance(value, list):
        return [damage_values(random, item, chance) for item in value]
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return json.dumps(damage_values(random, json.loads(value), chance))
    return value


def damage_file(random, body):
    """Text in any of the ways above."""
    way = random.random()
    if way < 0.2:
        return damage_bytes(random, body)
    if way < 0.6:
        with suppress(ValueError):
            return json.dumps(damage_values(random, json.loads(body), 8 / len(body) ** 0.9)).encode()
    return encoded(damage_text(random, body.decode()))


def unzipped(body):
    with ZipFile(io.BytesIO(body)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files):
    with ZipFile(target := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return target.getvalue()


def damage_member(random, files, names=None):
    name = random.choice(names or list(files))
    if random.random() < 0.05:
        return {other: content for other, content in files.items() if other != name}
    return files | {name: damage_file(random, files[name])}
