"""A guarantee for a quantized model of one measured record.

Its verdict starts with a caution in these cases:

- too few bits: rounding raises the one-step mean squared error by 5%, zeroes an input that matters, makes a stable fit
  unstable, or doubles the free run's squared error; it says how many bits would do.
- coefficients that are not determined: the other regressors explain over 95% of one, and its standard error is over 0.2
  with every signal scaled to unit variance; or a feedback law gives an input to its last digit; it gives the cause, and
  the experiment that would determine them.
- values far outside the rest: a wide gap parts them from the rest, or the signal jumps to them and back by ten times
  its usual step; no input accounts for them, as an impulse would; and the plant does not go on from them, as it does
  after a disturbance; it gives their lines.

Warnings name a drifting mean or variance, an offset without `--intercept`, a periodic record, an input that does not
excite the model, coefficients that saturate, and a stated β that the record contradicts.

After the promise, the model and the certificate are judged apart, each against the best *baseline*, a predictor
that needs no model:

- The model predicts *well* if its RMS error is under half of that baseline's, and *modestly* if under 95%. Errors on
  the rows of the fit are first raised as in Akaike's final prediction error.
- The certificate is *strong* if its bound beats the baseline's loss, and is also within twice the loss that was seen, a
  twentieth of the baseline's, 1%, or your `--risk`. Without that flag, a bound above 50% is never strong.
- A *weak* one names what would help most: more bits, another model, `--missing`, a held-out part, another tolerance, or
  so many more rows. The figure beside it assumes losses like those seen, and is no bound.

Fits are in float64, by an orthogonal factorisation, with no centring or intercept unless asked. A fitted intercept
is fitted again once the slopes are rounded, if that lowers the squared error by 0.1%.
"""

from qbjax.certification.certificate import Certificate, certify, load_certificate
from qbjax.certification.export import export
from qbjax.certification.verification import Verification, verify

__all__ = ["Certificate", "Verification", "certify", "export", "load_certificate", "verify"]
