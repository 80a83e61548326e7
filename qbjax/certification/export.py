"""A certificate's model as C files."""

from os import PathLike
from pathlib import Path

from qbjax.certification.certificate import CertificateLike, open_document
from qbjax.deployment.c_code import MARK, c_files, checked_name
from qbjax.deployment.integer_model import IntegerModel
from qbjax.errors import InputError, path_of
from qbjax.files import write_atomically


def export(certificate: CertificateLike, out: str | PathLike[str]) -> list[Path]:
    """Write the integer model of a certificate as C99.

    The C computes as follows:

    - a signal: value = offset + step · integer, rounded to the nearest. It has 28 bits, and saturates at ±(2²⁷ − 1).
    - a term: a regressor; the constant 2²⁷; or a product, taken left to right as ⌊a · b / 2²⁷⌋.
    - the accumulator: it has 64 bits, and sums ⌊integer · term · 2^(exponent + 8)⌋.
    - the prediction: ⌊(sum + 128) / 256⌋, saturated.

    A model whose largest possible sum would reach 2⁶³ is refused, so no input can overflow the accumulator.

    Args:
        certificate: a `Certificate` that was made with `deploy=True`, or the path of its file.
        out: NAME or FOLDER/NAME. NAME also starts the name of each C function.

    Returns:
        The paths of NAME.h, NAME.c and NAME_test.c, which holds test vectors.

    Raises:
        InputError: if the model is not an integer one, or a file that qbjax did not write would be replaced.
    """
    if path_of("out", out).is_dir() and str(out).endswith(("/", "\\")):
        raise InputError(f"{out} is a folder; give a name within it, such as {Path(out) / 'model'}")
    folder = path_of("out", out).parent
    name = checked_name(Path(out).name)
    with open_document(certificate) as document:
        settings = document["settings"]
        if not settings.get("deploy"):
            raise InputError("its bound is on exact arithmetic, which no integer code has; certify again with --deploy")
        columns = [settings["output"], *settings["input"]]
        verdict = document["verdict"]
        remarks = [verdict, *(f"Warning: {warning}" for warning in document["warnings"] if warning not in verdict)]
        files = c_files(IntegerModel.from_document(document), name, columns, remarks)
    paths = {folder / file: text for file, text in files.items()}
    for path in paths:
        if path.exists() and not path.read_bytes().startswith(MARK.encode()):
            raise InputError(f"{path} was not written by qbjax, and would be overwritten; give another --out")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in paths.items():
        write_atomically(path, text.encode())
    return list(paths)
