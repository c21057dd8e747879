"""What is left of a step or an entry without its manner of speaking."""

import re

import Stemmer

from memwarden.cards.commands import starts_with_one

_TOKEN = re.compile(r"(?<!`)`++([^`]++)`++|(\"[^\"]{1,300}+\")|([^\s`]++)")
_FILLERS = frozenset({"the", "a", "an", "your", "our", "my", "please", "just", "simply"})
_SYNONYMS = (
    "run execute ran|delete remove|clear flush purge empty|check verify confirm|increase raise bump"
    "|decrease lower reduce|restart bounce|select choose pick|edit modify|click press tap"
)
_VERBS = {
    stem: group.partition(" ")[0]
    for group in _SYNONYMS.split("|")
    for stem in Stemmer.Stemmer("english", 0).stemWords(group.split())
}
_VERB = re.compile(r"(?:[Rr]e-)?[A-Za-z][a-z]+[.,:]?")
_LINKS = {"using": "with", "via": "with", "into": "to", "onto": "to"}
_OPENING = re.compile(
    r"(?i)^(?:(?:and|first|then|next|finally|lastly|now|just|please|after that|i|we|you"
    r"|(?:had|have|need) to),? (?=\S)){1,4}"
)
_PLACE_FIRST = re.compile(r"(?i)((?:in|on|from|with|using|at|as) [^,`]{1,60}+), (.+)")


def gist(text: str) -> tuple[str, ...]:
    """Equal for rewordings. Commands, flags, numbers, names and negations count, in order.

    A step kept twice costs a line, while two steps taken for one lose an instruction.
    """
    text = text.strip()
    if "\n" in text:
        first, *rest = text.split("\n")
        return (*gist(first), *rest)
    if moved := _PLACE_FIRST.fullmatch(text):
        text = f"{moved[2].removesuffix('.')} {moved[1]}"
    text = _OPENING.sub("", text)
    literal = starts_with_one(text)
    tokens = _TOKEN.findall(text.removeprefix("$ "))
    words: list[str] = []
    for place, (code, quoted, word) in enumerate(tokens):
        if code or quoted:
            words += code.split() or [quoted]
        elif not word.strip(".,;:!") and place and tokens[place - 1][2] == "":
            continue
        elif not place and not literal and _VERB.fullmatch(word):
            verb = Stemmer.Stemmer("english", 0).stemWord(
                word.lower().replace("-", "").strip(".,:")
            )
            words += [_VERBS.get(verb, verb)]
            literal = starts_with_one(text.partition(" ")[2]) and "`" not in text
        else:
            word = word.rstrip(".,;:!") or word
            plain = word.lower() if word.isalpha() and word.istitle() and not literal else word
            # The last word is a name, as in "drain node a".
            is_name = place == len(tokens) - 1 or (word == "A" and place)
            if literal or plain not in _FILLERS or is_name:
                words.append(plain if literal else _LINKS.get(plain, plain))
    return tuple(words[1:] if words[:1] == ["run"] and len(words) > 1 else words)
