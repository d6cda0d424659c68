"""Whatever is done to a valid file, its reader gives a result or an InputError.

REQWARD_FUZZ multiplies the number of tries, for a longer search by hand.
"""

import os
import random
import re
from contextlib import suppress

import pytest
from samples import SAMPLES, with_neighbours
from support import small_network

from reqward import InputError
from reqward.policy.file import Policy

TRIES = 20 * int(os.environ.get("REQWARD_FUZZ", 1))
TOKEN = re.compile(r"\d+\.?\d*|\w+|\s+|.", re.DOTALL)
WORDS = """0 -1 0.5 1e308 -1e308 1e999 1e-320 99999999999999999999 9**9**9 1/0 inf .inf .nan NaN
    Infinity null true ~ [] {} [[]] () [0,0,0] {a:1} '' "" x k é 2001-01-01 0x 1j"""
VALUES = [
    *WORDS.split(),
    "{[1]: 2}", "{1: 2}", "{<<: {}}", "&a [*a]", "&a x", "*a", "=", '"\\0"', '"\\ud800"',
    '"\\UFFFFFFFF"', "9" * 400, "9" * 5000, "a" * 300,
]  # fmt: skip
MARKS = [*"()[]{}:,;\"'#-*/\\<>=!&|?%@. \t\r\n\0\x0c\x85\xa0\u2028", "\n  ", "<<: ", "---\n"]


def mutated(text, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        kind = rng.random()
        parts = (text.splitlines(keepends=True) if kind < 0.15 else TOKEN.findall(text)) or [""]
        words = [i for i, part in enumerate(parts) if part[:1].isalnum()] or [0]
        anywhere, word = rng.randrange(len(parts)), rng.choice(words)
        if kind < 0.25:
            parts[anywhere] = rng.choice(["", rng.choice(parts), parts[anywhere] * 2])
        elif kind < 0.28:
            del parts[anywhere:]
        elif kind < 0.4:
            parts.insert(anywhere, rng.choice(MARKS))
        elif kind < 0.55:
            parts[word] = parts[rng.choice(words)]
        elif kind < 0.7:  # a whole value, with all that it holds
            before, after = "".join(parts[:word]), "".join(parts[word:])
            after = re.sub(
                r'^[^,}\]\n]*|(?<=:) *(\[[^\[\]]*\]|\{[^{}]*\}|"[^"]*")', "", after, count=1
            )
            parts = [before.removesuffix('"'), rng.choice(VALUES), after]
        else:
            parts[word] = rng.choice(VALUES)
        text = "".join(parts)
    return text


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_result_or_an_input_error(name, tmp_path):
    sample = SAMPLES[name]
    path = with_neighbours(tmp_path) / sample.file
    path.write_text(sample.text, "utf-8")
    sample.read(path)
    for seed in range(TRIES):
        path.write_text(mutated(sample.text, random.Random(seed)), "utf-8")  # stays, if it fails
        with suppress(InputError):
            sample.read(path)


def test_a_damaged_network_gives_layers_or_an_input_error(capfd):
    content = small_network().content
    for seed in range(TRIES * 10):
        rng, damaged = random.Random(seed), bytearray(content)
        damaged[rng.randrange(len(content))] = rng.choice([0, 1, 255, rng.randrange(256)])
        with suppress(InputError):
            _ = Policy(bytes(damaged)).network
    assert capfd.readouterr().out == ""
