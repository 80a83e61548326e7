"""Where the records of a built-in linear system begin: in its stationary law, or at rest."""

from qbjax.errors import choice

STATIONARY, REST = "stationary", "rest"
OR_FROM_REST = 'to run it from zero, with no stationary law, give start = "rest"'
"""The remedy that ends the error for a system which is unstable, or nearly so."""


class Startable:
    """The base of the linear systems, which take the argument `start`.

    With `start = "rest"` the state is zero at time 0, there is no burn-in, and any spectral radius is allowed. Even a
    stable system is then not stationary, so it loses the hooks that speak of a stationary law. Those that speak of the
    next steps from a given state stay.
    """

    start: str = STATIONARY

    def _set_start(self, start: str) -> None:
        # A store describes an object by its own attributes, so the default adds none: it stays on the class.
        vars(self).pop("start", None)
        if choice("start", start, (STATIONARY, REST)) == REST:
            absent = dict.fromkeys(("beta", "proved_beta", "maximal_correlation", "risk"))
            vars(self).update(absent, start=REST, stationary=False, burn_in=0)


def starts_at_rest(system: object) -> bool:
    """Whether this is a built-in linear system, or a subclass of one, that was given `start = "rest"`."""
    return isinstance(system, Startable) and system.start == REST
