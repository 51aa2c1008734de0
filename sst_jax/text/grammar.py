"""Rules of English for function words and contractions. Text in other languages matches none."""

import re

_AUXILIARY = "is|are|was|were|has|have|had|do|does|did|could|would|should|must|might|need"
PREDICATE = re.compile(
    rf"""['’]s\b
    | \s+(?:(?:always|never|really|just|still|also)\s+)?
      (?:(?:{_AUXILIARY})(?:n['’]t)?|can|can['’]t|will|won['’]t|[a-z]{{2,}}ed
        |[a-z]+\s+(?:me|us|my|our|them|their|a|an|the))\b""",
    re.VERBOSE,
)
"""Matches where the preceding words are a subject or a possessor."""
_LOCATIVE = "at|from|by|near"
_PREPOSITION = f"{_LOCATIVE}|to|in|into|on|of|for|with|about|than"
_ARTICLE_BEFORE = r"(?:\s+(?:the|an?))?\s+$"
PREPOSITION_BEFORE = re.compile(rf"(?i)\b(?:{_PREPOSITION}|called|named){_ARTICLE_BEFORE}")
"""Finds a preposition at the end of a text, which makes the following words its object."""
LOCATIVE_BEFORE = re.compile(rf"(?i)\b(?:{_LOCATIVE}){_ARTICLE_BEFORE}")
SIGN_OFF_BEFORE = re.compile(r"(?i)\b(?:thanks|thank you|sincerely|regards|yours|cheers),\s+$")
SLANG = re.compile(
    r"omf?g|lol|lmf?ao|wtf|stfu|tbh|imo|idk|btw|asap|fyi|pls|thx|\w*(?:fuck|shit|damn)\w*"
    r"|(?:ass|asshole|bastard|bitch|crap|dumb|idiot|jerk|loser|moron|suck)(?:e?s|ic|py)?",
    re.IGNORECASE,
)
WEEKDAY = re.compile("(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)days?")
MINOR_WORD = re.compile(rf"(?i){_PREPOSITION}|an?|the|and|but|or|nor|as|so|yet|vs")
"""Matches a word that title case can leave in lower case."""
HONORIFIC = re.compile("Mr|Mrs|Ms|Miss|Dr|Prof|St|Sir|Chef")
INFLECTED_WORD = re.compile(r"\w{3,}(?:ed|ly|ing|est|ous|ful|less|ive|[ai]ble|ral)|\w+['’][a-z]+")
"""Matches a word whose ending is typical of an adjective, an adverb or a verb."""

_CLITIC_GAP = re.compile(r" (?=n't\b|'(?:s|m|d|ll|re|ve)\b)")
_BARE_STEM = re.compile(
    rf"\b(?P<stem>ai|ca|wo|sha)\b(?! n't)(?P<verb> (?:{_AUXILIARY}|am|can|will|'[a-z]+)\b)?"
)
_FULL_FORMS = {"ai": "is", "ca": "can", "wo": "will", "sha": "shall"}
_PRESENT_OF_BE = {"i": "am", "you": "are", "we": "are", "they": "are"}
_FRAGMENT = re.compile(rf"ai|ca|wo|sha|(?:{_AUXILIARY})n|\S*(?:n't|'(?:t|s|m|d|ll|re|ve))")
_CONTRACTION = re.compile(
    rf"""(?:{_AUXILIARY}|ai|ca|wo|sha)n't | i'm | y'all | \S+[^s]'s(?<!\bi's)
    | (?:you|we|they|who|what|there)'re
    | (?:i|you|we|they|he|she|it|that|there|who|could|would|should|must|might)'(?:d|ll|ve)""",
    re.VERBOSE,
)
_INDEFINITE_ARTICLE = re.compile(r"(?<!\S)an? (?P<word>[a-z]{3,})\b")
_FIRST_SOUND = re.compile(
    r"""(?P<vowel>(?!onc?e\b|eu|uni(?![mn]|de)|u[brst][aeiou]|unani|usb|uk)[aeiou]
        |hour|honou?r|honest|heir)
    | [aeiou] | .[aeiouy] | [bcdfgpt][lr] | [cgpstw]h | s[cklmnpqtw] | [dt]w | kn | wr""",
    re.VERBOSE,
)
"""Does not match most initialisms, such as hdmi, whose sound the spelling does not give."""


def fix_articles(source: str, rewrite: str) -> str:
    """Return `rewrite` with "a" or "an" to suit the next word, except in a phrase of `source`.

    >>> fix_articles("a good and an useful tip", "a awful and an useless tip")
    'an awful and a useless tip'
    >>> fix_articles("", "an hdmi or a usb plug for a hour, an unanimous vote, an strong start")
    'an hdmi or a usb plug for an hour, a unanimous vote, a strong start'
    """

    def fix_article(match: re.Match[str]) -> str:
        if f" {match[0]}" in f" {source}" or not (sound := _FIRST_SOUND.match(match["word"])):
            return match[0]
        return f"{'an' if sound['vowel'] else 'a'} {match['word']}"

    return _INDEFINITE_ARTICLE.sub(fix_article, rewrite)


def complete_stems(source: str, rewrite: str) -> str:
    """Return a tokenised `rewrite` with a whole verb for each stem that has lost its "n't".

    >>> complete_stems("we ai n't glad", "we ai glad"), complete_stems("ai n't so", "ai is so")
    ('we are glad', 'is so')
    """

    def complete_stem(match: re.Match[str]) -> str:
        if f"{match['stem']} n't" not in source:
            return match[0]
        if match["verb"]:
            return match["verb"].lstrip()
        subject = rewrite[: match.start()].rstrip().rpartition(" ")[2].lower()
        full_form = _FULL_FORMS[match["stem"]]
        return _PRESENT_OF_BE.get(subject, full_form) if full_form == "is" else full_form

    return _BARE_STEM.sub(complete_stem, rewrite)


def breaks_contraction(source: str, rewrite: str) -> bool:
    """Whether `rewrite` adds a part of a contraction without a fitting other part.

    >>> breaks_contraction("it ai n't good", "it ai is good")
    True
    """
    old_words, new_words = (_CLITIC_GAP.sub("", text.lower()).split() for text in (source, rewrite))
    added = set(new_words).difference(old_words)
    return any(_FRAGMENT.fullmatch(word) and not _CONTRACTION.fullmatch(word) for word in added)
