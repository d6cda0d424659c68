"""auto-shaping's interface: `from reqward.compat import auto_shaping`."""

from reqward.compat.auto_shaping import (
    bhnr_shaping,
    hprs_shaping,
    pam_shaping,
    rpr_shaping,
    spec,
    tltl_shaping,
    utils,
)
from reqward.compat.auto_shaping.bhnr_shaping import BHNRWrapper
from reqward.compat.auto_shaping.by_name import RewardType, wrap
from reqward.compat.auto_shaping.hprs_shaping import HPRSWrapper
from reqward.compat.auto_shaping.pam_shaping import PAMWrapper
from reqward.compat.auto_shaping.rpr_shaping import RPRWrapper
from reqward.compat.auto_shaping.spec.reward_spec import Constant, RewardSpec, Variable
from reqward.compat.auto_shaping.tltl_shaping import TLTLWrapper

__all__ = [
    "BHNRWrapper", "Constant", "HPRSWrapper", "PAMWrapper", "RPRWrapper", "RewardSpec",
    "RewardType", "TLTLWrapper", "Variable", "bhnr_shaping", "hprs_shaping", "pam_shaping",
    "rpr_shaping", "spec", "tltl_shaping", "utils", "wrap",
]  # fmt: skip
