"""Teaching policies: what one is, simple rules, and DQNs that run on NumPy alone.

Training needs torch, so it is imported apart, from `policies.training`.
"""

from policies.candidate import Candidate
from policies.fixed import Always, Columns, Logged, Uniform
from policies.interface import Policy, declare
from policies.loading.sb3 import from_sb3
from policies.loading.specs import load_policy
from policies.network import Network
from policies.onnx_model import Onnx

__all__ = [
    "Always",
    "Candidate",
    "Columns",
    "Logged",
    "Network",
    "Onnx",
    "Policy",
    "Uniform",
    "declare",
    "from_sb3",
    "load_policy",
]
