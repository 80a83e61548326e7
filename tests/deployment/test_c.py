"""Exported C, compiled with every warning and the sanitizer, against the certificate and Python's own integers."""

import copy
import json
import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from scipy.signal import lfilter

import qbjax
from tests.support import cli, cli_json

WARNINGS = "-Wall -Wextra -Wconversion -Wshadow -Wmissing-prototypes -pedantic -Werror"
COMPILE = f"cc -std=c99 -O1 {WARNINGS} -fsanitize=undefined -fsanitize-trap=undefined".split()
LIMIT = 2**27 - 1
DRIVER = """
#include <stdio.h>
#include "m.h"
int m_mismatches(void);
int main(void) {
    m_state state;
    int32_t u[m_INPUTS + 1], predicted;
    long is_free, y, value;
    m_reset(&state);
    printf("%d %d\\n", m_mismatches(), (int)sizeof state);
    while (scanf("%ld %ld", &is_free, &y) == 2) {
        for (int i = 0; i < m_INPUTS && scanf("%ld", &value) == 1; i++) u[i] = (int32_t)value;
        printf("%ld\\n", (long)(predicted = m_predict(&state, u)));
        m_push(&state, u, is_free ? predicted : (int32_t)y);
    }
    return 0;
}
"""

U, V, NOISE = np.random.default_rng(0).standard_normal((3, 3000))
Y = 100 + lfilter([0.3, 0.5], [1, -1.2, 0.5], U - 0.1 * U**3 + 0.2 * U * V + 0.02 * NOISE)
RECORD = {"y": Y, "u": 5 + U, "v": 1e-6 * V}
MODELS = {
    "cubic": {"input": ["u", "v"], "delay": 0, "degree": 3, "bits": 16},
    "late": {"input": "u", "na": 0, "delay": 70, "bits": 32},
    "no input": {"na": 3, "bits": 2},
    "no memory": {"input": "u", "na": 0, "nb": 1, "delay": 0, "bits": 8},
}


def compiled(certificate, folder):
    """A function from rows (is_free, y, inputs…) to the predictions of the C; and the size of its state."""
    qbjax.export(certificate, folder / "m")
    (folder / "driver.c").write_text(DRIVER)
    sources = ["-Dm_NO_MAIN", "m.c", "m_test.c", "driver.c", "-o", "driver"]
    subprocess.run([sys.executable, "-m", "ziglang", *COMPILE, *sources], cwd=folder, check=True)

    def run(rows):
        text = "\n".join(" ".join(map(str, row)) for row in np.asarray(rows, np.int64).tolist())
        done = subprocess.run([folder / "driver"], input=text, capture_output=True, text=True, check=True)
        mismatches, size, *predicted = map(int, done.stdout.split())
        assert mismatches == 0
        return np.array(predicted), size

    return run


def by_the_manual(document, rows):
    """In exact fractions."""
    model, quantized, delay = document["model"], document["quantized"], document["settings"]["delay"]
    held = np.pad(np.clip(rows, -LIMIT, LIMIT), ((200, 0), (0, 0))).tolist()
    for time in range(200, len(held)):
        x = [held[time - lag][1] for lag in range(1, model["na"] + 1)]
        x += [held[time - delay - lag][i] for i in range(2, len(held[0])) for lag in range(model["nb"])]
        total = 0
        for term, integer, exponent in zip(model["terms"], quantized["integers"], quantized["exponents"], strict=True):
            value = 2**27
            for index in term:
                value = math.floor(Fraction(value * x[index], 2**27))
            total += math.floor(integer * value * Fraction(2) ** (exponent + 8))
        yield max(-LIMIT, min(LIMIT, math.floor(Fraction(total, 256) + Fraction(1, 2))))


def hostile(rng, inputs):
    rows = rng.choice([-(2**31), -LIMIT - 1, -LIMIT, -1, 0, 12_345_678, LIMIT, 2**31 - 1], (500, 2 + inputs))
    rows[:, 0] = 0
    return rows


@pytest.mark.parametrize("name", ["cubic", *(pytest.param(name, marks=pytest.mark.slow) for name in list(MODELS)[1:])])
def test_the_c_gives_the_certificates_numbers(name, tmp_path):
    certificate = qbjax.certify(RECORD, output="y", deploy=True, holdout=0.3, **MODELS[name])
    document, run = certificate.document, compiled(certificate, tmp_path)
    signals, judged = document["signals"], document["pairs"]["judged"]
    columns = zip(["y", *document["settings"]["input"]], [signals["output"], *signals["inputs"]], strict=True)
    rows = np.c_[
        np.zeros(3000), *(np.rint((RECORD[key] - scaling["offset"]) / scaling["step"]) for key, scaling in columns)
    ]
    assert abs(rows[:2100, 1:]).max(0).min() > LIMIT / 8 and abs(rows[:2100]).max() <= (LIMIT + 1) / 2

    def errors():
        return (signals["output"]["offset"] + signals["output"]["step"] * run(rows)[0] - Y)[-judged:]

    one_step = errors()
    rows[-judged:, 0] = 1
    assert document["bounds"][0]["empirical"] == (abs(one_step) > document["loss"]["tolerance"]).mean()
    assert [document["rms"]["one_step"], document["rms"]["free_running"]] == pytest.approx(
        [np.sqrt(np.mean(residuals**2)) for residuals in (one_step, errors())], rel=1e-14
    )
    rows = hostile(np.random.default_rng(1), len(signals["inputs"]))
    predicted, size = run(rows)
    assert predicted.tolist() == list(by_the_manual(document, rows))
    certificate.save(tmp_path / "c.json")
    assert cli_json("export", tmp_path / "c.json", "--out", tmp_path / "m")["state_bytes"] == size


@pytest.mark.slow
def test_the_largest_coefficients_that_a_certificate_may_hold_do_not_overflow(tmp_path):
    document = qbjax.certify(RECORD, output="y", deploy=True, **MODELS["cubic"]).document
    count = len(document["model"]["terms"])
    document["quantized"] |= {"integers": [1 - 2**31] * count, "exponents": [-12] * (count - 1) + [-50]}
    rows = hostile(np.random.default_rng(2), 2)
    assert compiled(qbjax.Certificate(document), tmp_path)(rows)[0].tolist() == list(by_the_manual(document, rows))
    document["quantized"]["exponents"] = [0] * count
    with pytest.raises(qbjax.InputError, match="could overflow"):
        qbjax.export(qbjax.Certificate(document), tmp_path / "m")


@pytest.mark.slow
def test_names_stay_text_and_the_vectors_can_fail(tmp_path):
    name = "y */ #error ??/\n\\"
    certificate = qbjax.certify({name: Y, "u": U}, output=name, input="u", deploy=True, bits=16, clip=200)
    compiled(certificate, tmp_path)

    def status():
        words = [sys.executable, "-m", "ziglang", *COMPILE, "m.c", "m_test.c", "-o", "vectors"]
        subprocess.run(words, cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "vectors"]).returncode

    assert status() == 0
    (tmp_path / "m.c").write_text((tmp_path / "m.c").read_text().replace("sum = 128", "sum = 120"))
    assert status() == 1


@pytest.mark.slow
def test_it_is_small_on_a_cortex_m0(tmp_path):
    qbjax.certify(RECORD, output="y", input="u", deploy=True, bits=16).save(tmp_path / "c.json")
    sizes = cli_json("export", "c.json", "--out", "build/plant", "--size", cwd=tmp_path)
    assert sizes["state_bytes"] == 16 and 100 < sizes["cortex_m0_code_bytes"] < 1024
    code = (tmp_path / "build/plant.c").read_text().partition("*/")[2]
    assert not any(word in code for word in ("float", "double", "alloc"))


def test_what_export_refuses(tmp_path):
    document = qbjax.certify(RECORD, output="y", deploy=True, bits=8).document

    def refused(message, change=None, out="m"):
        edited = copy.deepcopy(document)
        (change or len)(edited)
        with pytest.raises(qbjax.InputError, match=message):
            qbjax.export(qbjax.Certificate(edited), tmp_path / out)

    refused("no name for C", out="m.c")
    refused("no name for C", out="2nd")
    refused("the test vectors of m", out="m_test")
    refused("certify again with --deploy", lambda edited: edited["settings"].pop("deploy"))
    refused("a coefficient is '0\\)", lambda edited: edited["quantized"]["integers"].__setitem__(0, "0); abort("))
    refused("a regressor is 9", lambda edited: edited["model"]["terms"].__setitem__(0, [9]))
    refused("is damaged", lambda edited: edited["quantized"]["exponents"].pop())
    refused("is damaged", lambda edited: edited.pop("signals"))
    assert not list(tmp_path.iterdir())
    (tmp_path / "main.c").write_text("int main;")
    (tmp_path / "c.json").write_text(json.dumps(document))
    done = cli("export", "c.json", "--out", "main", cwd=tmp_path)
    assert done.returncode == 2 and "would be overwritten" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"main.c", "c.json"}
