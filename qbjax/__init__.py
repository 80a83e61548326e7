"""Monte Carlo coverage studies of generalization bounds for quantized dynamical models.

Importing qbjax changes no JAX setting, and loads JAX only when something needs it.
"""

from typing import TYPE_CHECKING

from qbjax.errors import InputError, PluginError
from qbjax.lazy import lazy_exports
from qbjax.version import __version__

if TYPE_CHECKING:
    from qbjax import bounds, losses, mixing, models, plots, quantizers, random, report, systems
    from qbjax.bounds import Claim
    from qbjax.certification import Certificate, Verification, certify, export, load_certificate, verify
    from qbjax.falsification import Falsification, falsify
    from qbjax.planning import affordable_bits, evaluate_bound, samples_needed
    from qbjax.splitting import Tail, replay_violation, tail
    from qbjax.study.replay import Trial, replay, simulate
    from qbjax.study.results.result import Result, load_result
    from qbjax.study.run.runner import run
    from qbjax.study.spec.study_file import Study, load_study
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            **{name: name for name in ("bounds", "losses", "mixing", "models", "quantizers", "random", "systems")},
            **{name: name for name in ("plots", "report")},
            **dict.fromkeys(("Trial", "replay", "simulate"), "study.replay"),
            **dict.fromkeys(("Result", "load_result"), "study.results.result"),
            **dict.fromkeys(("Study", "load_study"), "study.spec.study_file"),
            **dict.fromkeys(("Certificate", "certify", "load_certificate"), "certification"),
            **dict.fromkeys(("Verification", "export", "verify"), "certification"),
            **dict.fromkeys(("affordable_bits", "evaluate_bound", "samples_needed"), "planning"),
            **dict.fromkeys(("Falsification", "falsify"), "falsification"),
            **dict.fromkeys(("Tail", "replay_violation", "tail"), "splitting"),
            "Claim": "bounds",
            "run": "study.run.runner",
        },
    )

__all__ = [
    "Certificate",
    "Claim",
    "Falsification",
    "InputError",
    "PluginError",
    "Result",
    "Study",
    "Tail",
    "Trial",
    "Verification",
    "__version__",
    "affordable_bits",
    "bounds",
    "certify",
    "evaluate_bound",
    "export",
    "falsify",
    "load_certificate",
    "load_result",
    "load_study",
    "losses",
    "mixing",
    "models",
    "plots",
    "quantizers",
    "random",
    "replay",
    "replay_violation",
    "report",
    "run",
    "samples_needed",
    "simulate",
    "systems",
    "tail",
    "verify",
]
