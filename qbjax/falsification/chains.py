"""The chains that the search tries, each from a few parameters."""

import numpy as np

from qbjax.falsification.markov import ChainProcess


def sticky(values: tuple[float, float], speed: float, share: float) -> ChainProcess:
    """Return a chain whose loss is redrawn with probability `speed` at each step, and is otherwise kept.

    A redrawn loss is high with probability `share`.
    """
    up, down = round(speed * share, 12), round(speed * (1 - share), 12)
    template = (
        f"the loss switches from {{low}} to {{high}} with probability {up:g} at each step, and back with {down:g}"
    )
    return ChainProcess(_two_states(up, down), (0.0, 1.0), values, template)


def bursts(values: tuple[float, float], length: int, rarity: int, background: float) -> ChainProcess:
    """Return a chain with bursts of high losses that last `length` steps on average.

    The calm spells between them are `rarity` times as long, and in those a loss is high with probability `background`.
    """
    template = (
        f"the loss is {_coin(background)}, except in bursts of {{high}} that last {length:,} steps on average "
        f"and start with probability {1 / (length * rarity):g} at each step"
    )
    return ChainProcess(_two_states(1 / (length * rarity), 1 / length), (background, 1.0), values, template)


def periodic(values: tuple[float, float], period: int, slip: float, chances: tuple[float, float]) -> ChainProcess:
    """Return a chain that cycles through `period` phases, and misses a tick with probability `slip`.

    The loss is high with probability chances[1] in the first phase, and chances[0] in the others.
    """
    transition = slip * np.eye(period) + (1 - slip) * np.roll(np.eye(period), 1, 1)
    template = (
        f"the loss is {_coin(chances[1])} in the first phase of a clock of period {period} and {_coin(chances[0])} "
        f"in any other, and the clock misses a tick with probability {slip:g}"
    )
    return ChainProcess(
        tuple(map(tuple, transition.tolist())), (chances[1],) + (chances[0],) * (period - 1), values, template
    )


def hidden(values: tuple[float, float], flip: float, disguise: tuple[tuple[float, float], int]) -> ChainProcess:
    """Return a chain of two slow regimes, whose correlation is masked by coin tosses or moved out to a long lag.

    `flip` is the probability that the regime changes. `disguise` holds each regime's probability of a high loss, and
    then the chain's `lag`.
    """
    chances, lag = disguise
    regime = f"repeats that of {lag} steps before, but flips" if lag > 1 else "flips at each step"
    template = (
        f"the loss is {_coin(chances[0])} in one regime and {_coin(chances[1])} in the other, "
        f"and the regime {regime} with probability {flip:g}"
    )
    return ChainProcess(_two_states(flip, flip), chances, values, template, lag)


def windows(values: tuple[float, float], width: int, heads: float) -> ChainProcess:
    """Return a chain whose loss is high if any of the last `width` tosses of a coin showed heads.

    β is 0 from the lag `width` on. The state is the age of the last head, up to `width`.
    """
    transition = (1 - heads) * np.eye(width + 1, k=1)
    transition[-1, -1] = 1 - heads
    transition[:, 0] = heads
    template = (
        f"a coin shows heads with probability {heads:g} at each step, and the loss is {{high}} if any of its last "
        f"{width} tosses did, and else {{low}}"
    )
    return ChainProcess(tuple(map(tuple, transition.tolist())), (1.0,) * width + (0.0,), values, template)


def ladder(values: tuple[float, float], rungs: int, pace: float, bias: float, top: float) -> ChainProcess:
    """Return a random walk on `rungs` states in a line, whose loss is high on the share `top` of them, or the last.

    It tries to move with probability `pace`. `bias` is the log of the odds on the top rung against the bottom one.
    """
    up = round(pace / (1 + np.exp(-bias / (rungs - 1))), 4)
    down = round(pace - up, 4)
    moves = up * np.eye(rungs, k=1) + down * np.eye(rungs, k=-1)
    high_rungs = min(max(1, round(top * rungs)), rungs - 1)
    template = (
        f"a walk on {rungs} rungs steps up with probability {up:g} and down with {down:g}, and the loss is {{high}} "
        f"on the top {high_rungs}, and else {{low}}"
    )
    transition = tuple(map(tuple, (moves + np.diag(1 - moves.sum(1))).tolist()))
    return ChainProcess(transition, (0.0,) * (rungs - high_rungs) + (1.0,) * high_rungs, values, template)


def _coin(heads: float) -> str:
    """Describe a loss that is high with probability `heads`, as a piece of a chain's `template`."""
    return {0.0: "{low}", 1.0: "{high}"}.get(heads, f"a coin ({{high}} with probability {heads:g}, and else {{low}})")


def _two_states(up: float, down: float) -> tuple[tuple[float, ...], ...]:
    return (1 - up, up), (down, 1 - down)
