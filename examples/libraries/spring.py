"""A python-control system: a mass on a damped spring, from its force to its position."""

import control

from qbjax.systems import from_control


def mass_on_spring(*, damping=0.5, dt=0.5):
    return from_control(control.tf([1], [1, 2 * damping, 1]), dt, noise_std=0.05)
