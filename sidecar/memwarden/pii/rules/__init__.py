"""The recognizers that replace Presidio's.

Their patterns use lookaround, so they run on `re`, and are linear by construction: a repeat is
bounded, or it is possessive and can start only once in a run of its characters.
"""

from memwarden.pii.rules import phones
from memwarden.pii.rules.addresses import EMAILS, IP_ADDRESSES
from memwarden.pii.rules.numbers import CARDS, IBANS, SSNS
from memwarden.pii.rules.secrets import BY_NAME, BY_PLACE, RULE

# Where two entities claim the same span, the earlier one names it.
BUILT_IN = (
    RULE,
    *BY_NAME,
    *BY_PLACE,
    EMAILS,
    IBANS,
    CARDS,
    SSNS,
    IP_ADDRESSES,
    phones.RULE,
)
