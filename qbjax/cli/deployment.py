"""`qbjax export` and `qbjax verify`: write a certified model as C, and test it on another record."""

from pathlib import Path
from typing import Annotated

import typer

import qbjax
from qbjax.cli.output import JsonFlag, print_json, say, tell

CertificateFile = Annotated[Path, typer.Argument(metavar="CERT.json", help="What `qbjax certify --out` wrote.")]
AsInCertify = Annotated[str | None, typer.Option(help="As in certify [default: the certificate's].")]
CountAsInCertify = Annotated[int | None, typer.Option(help="As in certify [default: the certificate's].")]


def export(
    certificate: CertificateFile,
    out: Annotated[str, typer.Option(metavar="NAME", help="Writes NAME.c, NAME.h and the vectors NAME_test.c.")],
    size: Annotated[
        bool, typer.Option("--size", help="Compile it for a Cortex-M0, and give its bytes of code. Needs ziglang.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a deployed model as C99."""
    from qbjax.deployment.c_code import state_bytes
    from qbjax.deployment.integer_model import IntegerModel
    from qbjax.deployment.sizes import cortex_m0_bytes

    paths = qbjax.export(certificate, out)
    state_size = state_bytes(IntegerModel.from_document(qbjax.load_certificate(certificate).document))
    code_size = cortex_m0_bytes(paths[1]) if size else None
    if as_json:
        print_json({"files": list(map(str, paths)), "state_bytes": state_size, "cortex_m0_code_bytes": code_size})
        return
    print(f"Wrote {', '.join(str(Path(out).parent / path.name) for path in paths)}.")
    code_remark = (
        f"its code {code_size:,} on a Cortex-M0, with the compiler's helpers"
        if code_size
        else "--size measures its code"
    )
    print(f"Its state takes {state_size:,} bytes, and {code_remark}.")


def verify(
    certificate: CertificateFile,
    file: Annotated[list[Path], typer.Argument(help="Another record of the same system, or several.")],
    output: AsInCertify = None,
    input: Annotated[list[str] | None, typer.Option(help="Repeat for several [default: the certificate's].")] = None,
    rows: Annotated[str | None, typer.Option(metavar="START:STOP", help="As in certify [default: all].")] = None,
    decimate: CountAsInCertify = None,
    delimiter: AsInCertify = None,
    decimal: AsInCertify = None,
    skip_rows: CountAsInCertify = None,
    encoding: AsInCertify = None,
    variable: AsInCertify = None,
    as_json: JsonFlag = False,
    time: AsInCertify = None,
    split_at_breaks: Annotated[bool | None, typer.Option(help="As in certify [default: the certificate's].")] = None,
    sheet: AsInCertify = None,
    missing: AsInCertify = None,
) -> None:
    """Run a certified model on another record. Exits 1 if that contradicts the promise."""
    # This must come before the imports, which would add their names to `locals()`.
    options = {name: value for name, value in locals().items() if value is not None}
    from qbjax.certification.verification import CONTRADICTED
    from qbjax.certification.wording import on_rms

    del options["as_json"]
    verification = qbjax.verify(options.pop("certificate"), options.pop("file"), **options)
    if as_json:
        print_json(verification.document)
    else:
        say("\n".join([verification.verdict.replace(". ", ".\n"), on_rms(verification.document["rms"])]))
    for warning in verification.document["warnings"]:
        tell(f"warning: {warning}")
    if verification.outcome == CONTRADICTED:
        raise typer.Exit(1)
