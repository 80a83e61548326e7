"""Models that a small processor can run: their fit, their integers, a bit-true simulator, and C.

A model is made in these steps:

- scale: each signal gets an offset near its mean, and a full scale that is a power of two and at least twice its
  furthest value from there; the bound pays 23 bits a signal.
- fit: by least squares, with a constant; and, if that leaves correlated errors, again by refining the free-running
  error. Poles are kept inside the unit circle.
- products: with `--degree 2` or `3`, up to 16 products of regressors are added, the most helpful first; the bound pays
  log₂ of the ways to pick them.
- choose: each of those fits is scored by its free run on a third of the rows that it did not see: the last, or under
  20,000 rows each in turn. A refined or larger one must gain 4% in squared error, and lose no more than that on any
  third. One of its two errors must stay within twice the one-step RMS error of least squares.
- search: each coefficient is an integer of `--bits` times its own power of two. They are fixed one at a time, the rest
  making up for each, to keep the fit's one-step and free-running outputs. Only stable models count; the bound pays
  `--bits` + 6 bits a coefficient.

Lists of orders or bits are charged as usual: the lowest orders within 4% of the best win, and the fewest bits that keep
the fit and add under 5% to the squared error of the free run.

A plant counts as unstable if drawing its poles in costs more than three standard errors, and either 5% in squared error
or a pole that would grow twentyfold over the record. It is then fitted and rounded for one step alone. A model with no
input is fitted and chosen for one step alone. Refining also counts the one-step errors, at 0.3 of the weight. With
products, the exact test of the linear terms shows stability only near the offsets, so the model must also run without
saturating on the record's inputs made 25% larger.

Of a longer record, the fit uses 131,072 consecutive rows, chosen where the signals vary most; the bound uses all rows.
Your own `--coefficients` are rescaled, and the search starts from them. `--modes`, `--range` and float formats do not
apply.

The limits are 128 regressors, 2,000 products to choose among, a delay of 1,024, and signals under about 10¹⁸ whose
offset is under about 10⁹ times their range.
"""
