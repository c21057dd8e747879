"""Tells whether a sentence is in a language other than English, the only one the rules read.

It takes signs of another language, and not just a lack of English: code and logs lack that too.
"""

import re
import unicodedata

# Common words that aren't also words of the other list, commands or usual abbreviations.
_ENGLISH = """
    the and of to is are were be been with for from on at by that this it you your we our my
    have has had not can could would should what which how why when please thanks but or if there
    they she he his her does did use uses means say says just about after i'm it's don't can't
"""
_OTHERS = """
    ich wir ist sind nicht und das der ein eine einen auf bitte mein meine mich immer auch wird
    werden kann habe haben nach bei oder aber wie sie noch kein keine unser
    una que por estoy muy siempre pero como cuando nosotros tengo este esta sobre
    je nous vous une suis dans avec toujours cette qui sont mais j'ai c'est n'est
    sono che gli della nel sempre mio questo alla uma meu minha foi não
    ik het een niet voor zijn mijn altijd wij ook naar bij aan deze
    jag och inte ett jeg ikke nie jestem czy dla zawsze oraz przez jsem nebo
    olen että bir değil saya yang tidak untuk dengan kami
"""
# These also turn up in English, as names, commands or slang, so it takes two of them.
_DOUBTFUL = """
    im mit von zu dem den die mir el la los las para con es soy mi mis hay lo al en se de yo un del
    le les est pas sur mon mes ce et au des du ne il di non ho dei eu com em da dos ao na ou
    van op te dit att det som og er af av til har jest jak ja ei ole ve bu ile ben dan ini
"""
_ENGLISH_WORDS = frozenset(_ENGLISH.split())
_SIGNS = dict.fromkeys(_OTHERS.split(), 1.0) | dict.fromkeys(_DOUBTFUL.split(), 0.5)
_CITED = re.compile(r"`[^`]*+`|\"[^\"]*+\"|“[^“”]*+”|(?<!\w)'[^']*+'(?!\w)")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u4e00-\u9fff]")
_CHARACTERS_A_WORD = 2
_SHORTEST_SENTENCE = 3
_WORDS_A_SIGN = 10


def is_foreign(sentence: str) -> bool:
    """A greeting, a name or a borrowed word isn't enough."""
    sentence = _CITED.sub(" ", sentence)
    unspaced = len(_UNSPACED.findall(sentence)) // _CHARACTERS_A_WORD
    words = _words(_UNSPACED.sub(" ", sentence))
    english = sum(word.lower() in _ENGLISH_WORDS for word in words)
    # A capital inside a sentence may start a name, such as José.
    plain = {word.lower() for word in words[:1]} | {w for w in words if w == w.lower()}
    signs = unspaced + sum(map(_sign, plain))
    length = unspaced + len(words)
    return (
        length >= _SHORTEST_SENTENCE
        and signs >= max(1, length / _WORDS_A_SIGN)
        and signs > 2 * english
    )


def _words(text: str) -> list[str]:
    """Without paths, numbers, flags and identifiers."""
    words = (each.strip(".,;:!?¿¡()«»।") for each in text.replace("’", "'").split())
    return [word for word in words if word and all(map(_is_letter, word))]


def _is_letter(character: str) -> bool:
    return character == "'" or unicodedata.category(character)[0] in "LM"


def _sign(word: str) -> float:
    """How much it speaks for another language. English borrows accents, but no other script."""
    if word.isascii() or word in _SIGNS:
        return _SIGNS.get(word, 0)
    if len(word) == 1:  # such as a Greek letter in a formula
        return 0
    return 0.5 if unicodedata.name(word[0], "").startswith("LATIN") else 1
