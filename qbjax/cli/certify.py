"""`qbjax certify`: fit and quantize a model of a measured record, and print the bound on its risk."""

import textwrap
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

import qbjax
from qbjax.cli.cache import NoCache
from qbjax.cli.output import JsonFlag, figure_width, print_json, print_table, say, tell
from qbjax.errors import InputError, number
from qbjax.files import apart_from

Files = Annotated[
    list[Path],
    typer.Argument(
        help="A text table, .lvm, .xlsx, .mat, .h5, .tdms, .npy, .npz or .parquet; or several, one for each experiment."
    ),
]


def certify(
    file: Files,
    output: Annotated[str, typer.Option(help="The output column, by name or index from 0.")],
    input: Annotated[list[str] | None, typer.Option(help="An input column; repeat for several.")] = None,
    na: Annotated[str, typer.Option(help="Lags of the output; or a list to choose from, such as 1,2,4.")] = "2",
    nb: Annotated[str | None, typer.Option(help="Lags of each input, or a list [default: 2].")] = None,
    delay: Annotated[int, typer.Option(help="The first lag of the inputs.")] = 1,
    intercept: Annotated[bool, typer.Option("--intercept", help="Fit a constant too.")] = False,
    modes: Annotated[int, typer.Option(help="Above 1, fit a switched ARX model.")] = 1,
    coefficients: Annotated[str | None, typer.Option(help="Your own, parted by commas, in place of a fit.")] = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="Declare that they owe nothing to this record.")
    ] = False,
    holdout: Annotated[
        float | None, typer.Option(help="Bound on this last share of the record; fit on the rest.")
    ] = None,
    quantizer: Annotated[str, typer.Option(help="fixed, or a float format such as float16.")] = "fixed",
    bits: Annotated[
        str | None, typer.Option(help="Bits a coefficient, or a list [default: chosen, and charged].")
    ] = None,
    range: Annotated[
        float | None, typer.Option(help="Of all coefficients [default: chosen for each column, and charged].")
    ] = None,
    loss: Annotated[str | None, typer.Option(help="exceedance (the default) or truncated.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="In the output's units [default: chosen, and charged].")
    ] = None,
    clip: Annotated[float | None, typer.Option(help="Use the squared loss, clipped at this level.")] = None,
    delta: Annotated[float, typer.Option(help="The chance that the bound may fail.")] = 0.05,
    spacing: Annotated[
        int | None, typer.Option(help="With --beta, state the mixing to bound the stationary risk.")
    ] = None,
    beta: Annotated[float | None, typer.Option(help="β of the pairs at that spacing.")] = None,
    bound: Annotated[
        str | None, typer.Option(help="For the verdict [default: martingale, or betting with --beta].")
    ] = None,
    rows: Annotated[str | None, typer.Option(metavar="START:STOP", help="Data rows from 0, without STOP.")] = None,
    decimate: Annotated[int, typer.Option(help="Keep one row in this many, unfiltered.")] = 1,
    delimiter: Annotated[str | None, typer.Option(help="One character, tab or space [default: detected].")] = None,
    decimal: Annotated[str | None, typer.Option(help=". or , [default: detected].")] = None,
    skip_rows: Annotated[int | None, typer.Option(help="Lines to pass over at the top.")] = None,
    encoding: Annotated[str, typer.Option(help="Of a text file.")] = "utf-8-sig",
    variable: Annotated[str | None, typer.Option(help="Which matrix of a .mat or .npz file.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the certificate, with the integers to deploy, as JSON.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the fit, the free run and the bound against bits: .png, .pdf or .svg.")
    ] = None,
    require: Annotated[
        float | None,
        typer.Option(metavar="LIMIT", help="Exit 1 if the bound is above this. Needs --tolerance or --clip."),
    ] = None,
    as_json: JsonFlag = False,
    no_cache: NoCache = False,
    deploy: Annotated[
        bool, typer.Option("--deploy", help="Fit and certify a model in integer arithmetic, for export.")
    ] = False,
    degree: Annotated[int, typer.Option(help="With --deploy: 2 or 3 lets it add products of the regressors.")] = 1,
    horizon: Annotated[int, typer.Option(help="Certify the forecast this many steps ahead.")] = 1,
    risk: Annotated[
        float | None, typer.Option(help="Find the least tolerance that is certified at this probability.")
    ] = None,
    time: Annotated[str | None, typer.Option(help="The time column, or none [default: found by its name].")] = None,
    split_at_breaks: Annotated[
        bool | None, typer.Option(help="Split at every missing value too, or nowhere [default: between runs].")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook.")] = None,
    width: Annotated[str | None, typer.Option(help="Of --plot: column (84 mm), page (174 mm), or millimetres.")] = None,
    missing: Annotated[str | None, typer.Option(help="Values that stand for no reading, such as -127,y=85.")] = None,
    fit_outliers: Annotated[
        bool, typer.Option("--fit-outliers", help="Fit values that lie far outside the rest too.")
    ] = False,
    shared_range: Annotated[
        bool, typer.Option("--shared-range", help="Choose one range for all coefficients, and not one for each column.")
    ] = False,
    force_stable: Annotated[
        bool, typer.Option("--force-stable", help="With --deploy: make the model stable even if the plant is not.")
    ] = False,
) -> None:
    """Give a guarantee for a quantized model of a measured record."""
    # This must come first, while the only locals are the parameters. All but those that the command handles itself go
    # to `qbjax.certify` under the same names.
    options = dict(locals())
    for name in ("file", "out", "plot", "width", "require", "as_json", "no_cache"):
        del options[name]
    if coefficients is not None:
        options["coefficients"] = _numbers(coefficients)
    limit = None if require is None else number("require", require, least=0)
    if limit is not None and tolerance is None and clip is None:
        raise InputError(
            "--require needs the --tolerance, or the --clip, that you require it at: "
            "a tolerance that is chosen grows with the model's error, so any model could pass"
        )
    # Check the output paths and the figure's width now, so that a mistake does not waste a long fit.
    for source, target in product(file, filter(None, (out, plot))):
        apart_from(source, target)
    if plot:
        from qbjax.plots.saving import ending_of

        ending_of(plot)
    plot_width = None if width is None else figure_width(width)

    certificate = qbjax.certify(file, **options)
    if out:
        certificate.save(out)
    if plot:
        qbjax.plots.save_figure(qbjax.plots.certificate_figure(certificate, width=plot_width), plot)
    (print_json if as_json else _print_text)(certificate.document)
    for warning in certificate.document["warnings"]:
        if as_json or warning not in certificate.verdict:
            tell(f"warning: {warning}")
    if limit is not None and certificate.upper > limit:
        tell(f"the bound, {certificate.upper:.6g}, is above the required {limit:g}")
        raise typer.Exit(1)


def _numbers(text: str) -> list[float]:
    """Parse `--coefficients`: numbers separated by commas or semicolons."""
    try:
        return [float(word) for word in text.replace(";", ",").split(",")]
    except ValueError:
        raise InputError(f"coefficients is {text!r}; give numbers parted by commas, such as 1.5,-0.7,0.1") from None


def _print_text(document: dict[str, Any]) -> None:
    """Print a certificate's JSON document as text: verdict, coefficients, bits paid for, bounds and assumptions."""
    import numpy as np

    from qbjax.certification.wording import on_rms

    quantized = document["quantized"]
    model = document["model"]
    say("\n".join([document["verdict"].replace(". ", ".\n"), on_rms(document["rms"]), ""]))
    names = [
        f"mode {mode}: {name}" if model["modes"] > 1 else name
        for mode in np.arange(model["modes"])
        for name in model["regressors"]
    ]
    columns = {
        "given" if document["settings"]["coefficients"] else "fitted": document["fit"]["coefficients"],
        "quantized": quantized["coefficients"],
        "integer": quantized["integers"],
    }
    if "exponents" in quantized:
        columns |= {"exponent": quantized["exponents"], "in the record's units": quantized["in_units"]}
    steps = quantized["format"].get("step")
    if isinstance(steps, list):
        columns["step"] = steps * model["modes"]
    print_table(
        ["regressor", *columns], zip(names, *(np.ravel(column).tolist() for column in columns.values()), strict=True)
    )
    scalar_format = {key: value for key, value in quantized["format"].items() if not isinstance(value, list)}
    print("\nformat: " + ", ".join(f"{key} {value}" for key, value in scalar_format.items()))
    if signals := document.get("signals"):
        scalings = zip(
            [document["settings"]["output"], *document["settings"]["input"]],
            [signals["output"], *signals["inputs"]],
            strict=True,
        )
        print("The last column applies to the signals less their offsets, and the others to the signals' integers.")
        say(
            "signals: "
            + "; ".join(f"{name} = {scaling['offset']!r} + {scaling['step']!r} · integer" for name, scaling in scalings)
        )
    print(
        f"K = {document['total_bits']:.4g} bits: "
        + ", ".join(f"{bits:.4g} for the {name}" for name, bits in document["bits_paid"].items())
    )
    experiments = f", as {document['data']['experiments']:,} experiments" if document["data"]["experiments"] > 1 else ""
    print(f"{document['rows']:,} rows read{experiments}; {document['pairs']['judged']:,} pairs judged\n")
    entries = (
        [entry["bound"], entry["target"], entry["empirical"], entry.get("reason", entry["upper"])]
        for entry in document["bounds"]
    )
    print_table(["bound", "risk", "empirical", "upper"], entries)
    print()
    for line in document["assumptions"]:
        say(textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  "))
