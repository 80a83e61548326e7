"""A guarantee for a quantized model of one measured record."""

from qbjax.certification.certificate import Certificate, certify, load_certificate

__all__ = ["Certificate", "certify", "load_certificate"]
