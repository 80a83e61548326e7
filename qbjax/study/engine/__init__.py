"""The engine: it does what trial/plain.py does, but for many trials at once, in float32, and tuned for speed.

Besides lanes, segments and the fast sampler, these make it fast:

- A batch to each core. Each thread dispatches its own batches, and XLA's own threading is turned off for these
  programs.
- Barriers and sums. On a CPU, `materialize` is a barrier that stops XLA from recomputing values inside loops,
  `materialize_together` gets several results from one loop, and `total` vectorises its sums.
- One kernel for a loop. On a CPU, a block of steps of the long lanes is one kernel, and so is a round of the switched
  descent. Before JAX 0.12, so are all the sums of a least-squares fit.
- Few trips through memory. Where x holds lags of y or of an input, each signal is stored once. An accelerator takes
  eight steps in a kernel, and sums the losses for `slow` and `fast` in the kernel that computes them.
- One pass for vector outputs. Their least squares takes its second, refining pass only if a regressor or an output is
  98% explained by the (other) regressors.
- Eight means, few logarithms. `gaussian` and `martingale` take one logarithm for each product of eight factors.
- The switched fit. Restarts run on minibatches from 2,048 points. The exact refinement reuses its Gram matrices, and
  reads the record about three times.
- Little to compile. A user's step is traced a few times for a run, and one loop takes both the burn-in and the record.
  A solver's clock, and those of its checks that the clock settles, are worked out before the step is compiled.
"""
