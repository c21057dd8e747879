"""The recognizers that replace Presidio's.

Their patterns use lookaround, so they run on `re`, and are linear by construction: a repeat is
bounded, or it is possessive and can start only once in a run of its characters.
"""

from memwarden.pii.rules.addresses import EMAILS, IP_ADDRESSES
from memwarden.pii.rules.numbers import CARDS, IBANS, SSNS
from memwarden.pii.rules.phones import PHONES
from memwarden.pii.rules.secrets import BY_FORM, BY_NAME, BY_PLACE

# Where two entities claim the same span, the earlier one names it.
BUILT_IN = (BY_FORM, *BY_NAME, *BY_PLACE, EMAILS, IBANS, CARDS, SSNS, IP_ADDRESSES, PHONES)
